# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# Keeps the files of the attempt before.

o_put_aside_last_attempt() {
  [ -f "$o_workspace/.attempts/current" ] && read -r o_last <"$o_workspace/.attempts/current" || o_last=1
  (
    cd "$o_workspace" && command -p mkdir -p ".attempts/$o_last" || exit
    for o_name in .stdout .stderr .app_wrapper_started .app_wrapper_exit_code .app_wrapper_ended .app_started \
      .app-start .app_ended .app-end; do
      [ ! -e "$o_name" ] || command -p mv -f "$o_name" ".attempts/$o_last/"
    done
    echo "$o_attempt" >.attempts/current
  )
}
