# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# The prologue and --setup, which run in a login shell that then becomes the command.

o_exec_through_setup() {
  export ORCH_SETUP="$o_setup" ORCH_CWD="$o_cwd" ORCH_PENDING="$o_claim.pending"
  o_clear "$ORCH_PENDING"
  echo >"$ORCH_PENDING" || exit 1
  exec 9>&1 >&2 # a login's greeting is not the command's output
  # shellcheck disable=SC2016
  set -- -c 'eval "$ORCH_SETUP"' orch-setup "$@"
  if command -v bash >/dev/null; then o_exec bash -l "$@"; else o_exec /bin/sh "$@"; fi
}

# A login's startup file, or a setup step, can end or replace its shell with code 0.
o_check_setup() {
  [ "$o_why" = exit ] && [ -s "$o_claim.pending" ] || return 0
  [ "$o_code" -ne 0 ] || o_code=1
  [ -f "$o_workspace/.stderr" ] && [ ! -h "$o_workspace/.stderr" ] || return 0
  echo 'orch: the login shell, the prologue or --setup failed; the command was not run' >>"$o_workspace/.stderr"
}
