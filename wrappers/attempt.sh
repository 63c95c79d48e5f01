# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# Runs one attempt of one task: claim, start, watch, record. Markers are written with builtins alone, and utilities
# are called through `command -p`, because PATH is the job's.

o_child='' o_ticker='' o_stop='' o_signalled='' o_quick=''

# o_claim_slot SLOT: fails if anybody has claimed the slot before, or its directory is gone.
o_claim_slot() {
  o_slot=$1 o_claim=$o_claims$1
  [ -z "$o_gates" ] || o_pass_gate || return
  set -C
  true 2>/dev/null >"$o_claim"
  o_won=$?
  set +C
  return "$o_won"
}

# A scheduler that runs a job again has ended its first run, which may have had no time to say so.
o_report_requeue() {
  [ -n "$o_native" ] && [ -f "$o_claim" ] && read -r _ o_holder _ <"$o_claim" && [ "$o_holder" = "$o_native" ] || return 0
  set -C
  echo '143 requeued 0 0' 2>/dev/null >"$o_claim.end"
}

# The application may have left a link or a pipe under a marker's name.
o_clear() {
  if [ -e "$1" ] || [ -h "$1" ]; then command -p rm -rf -- "$1"; fi
}

# The doorbell may be out of the node's sight.
o_ring() { [ -z "$o_bell" ] || true 2>/dev/null >"$o_bell/$o_job.${2:-$o_position}.$o_attempt.$1" || true; }

# o_persist FUNCTION: a disk that is full for a minute should not cost an attempt.
o_persist() {
  o_tries=0
  until "$1"; do
    o_tries=$((o_tries + 1))
    [ -z "$o_stop" ] && [ -w "${o_claim%/*}" ] && [ "$o_tries" -le 60 ] || return
    command -p sleep 1
  done
}

o_record_start() { { echo "started $o_native $o_node" && times; } >>"$o_claim"; }

o_record_end() {
  for o_name in .app_wrapper_exit_code .app_wrapper_ended; do
    o_clear "$o_workspace/$o_name"
    echo "$o_code" >"$o_workspace/$o_name"
  done
  o_clear "$o_claim.end"
  { echo "$o_code $o_why $o_warned $o_peak_kib" && times; } >"$o_claim.end"
}

o_start() {
  [ -z "$o_sweep_root" ] || [ -d "$o_workspace" ] || o_make_workspaces "$o_slot" "$o_make_ahead"
  [ "$o_attempt" -eq 1 ] || o_put_aside_last_attempt
  if [ -z "$o_sweep_root" ] || [ "$o_attempt" -gt 1 ]; then # else nothing has run there
    for o_name in .app_wrapper_started .stdout .stderr; do o_clear "$o_workspace/$o_name"; done
  fi
  # An attempt that cannot be recorded must not run.
  true >"$o_workspace/.app_wrapper_started" && o_persist o_record_start || return
  [ -n "$o_quick" ] || o_ring started
}

o_not_found() {
  printf 'orch: %s: not found on the PATH of node %s\n' "$1" "$o_node" >&2
  exit 127
}

o_command() {
  export ORCH_JOB_ID="$o_id" ORCH_ATTEMPT="$o_attempt" ORCH_WORKSPACE="$o_workspace" "$o_mark=$o_slot"
  export SHLVL=1 # or bash, seeing SSH_CLIENT, takes itself for sshd's child and reads ~/.bashrc
  cd -- "$o_cwd" || exit 1
  [ -z "$o_file_blocks" ] || ulimit -f "$o_file_blocks" || exit 1
  [ -z "$o_setup" ] || o_exec_through_setup "$@"
  o_exec "$@"
}

o_exec() {
  # With a directory on PATH that cannot be read, exec would call a missing program forbidden.
  case $1 in */*) ;; *) command -v -- "$1" >/dev/null || o_not_found "$1" ;; esac
  case $1 in *=*) ;; *) [ -z "$o_reset" ] || o_exec_through_env "$@" ;; esac
  exec "$@"
}

# The shell starts a background command deaf to INT and QUIT, and only env can undo that. It has no need of a locale.
o_exec_through_env() {
  if [ -n "${LC_ALL+set}" ]; then set -- -- "LC_ALL=$LC_ALL" "$@"; else set -- -u LC_ALL -- "$@"; fi
  export LC_ALL=C
  exec /usr/bin/env --default-signal=INT,QUIT "$@"
}

# When a trapped signal and a child's end coincide, bash's `wait` forgets the child's code, and then waits for ever. So
# where sh is bash, the command runs in the foreground of this subshell, which writes the code down.
o_keep_code() {
  trap : TERM HUP USR1 USR2 XCPU
  { ("$@" 2>&3 3>&-); } 3>&2 2>/dev/null
  o_code=$?
  { [ -f "$o_kept" ] && [ ! -h "$o_kept" ]; } || o_clear "$o_kept"
  echo "$o_slot $o_code" 2>/dev/null >"$o_kept"
  exit "$o_code"
}

# These two say whether o_code, as `wait` gave it, is final. A signal interrupts `wait` with a code above 128.
o_kept_code_is_final() {
  [ "$o_code" -lt 0 ] || [ "$o_code" -gt 126 ] || return 0
  ! kill -s 0 "$o_child" 2>/dev/null || return
  [ -f "$o_kept" ] && read -r o_name o_code <"$o_kept" && [ "$o_name" = "$o_slot" ] || o_code=137
}

# If the command died as the signal came, the code may be its own. Having told it once, the shell then answers 127.
o_code_is_final() {
  [ "$o_code" -ne 127 ] || { o_code=$o_told && return; }
  [ -n "$o_signalled" ] && [ "$o_code" -gt 128 ] || return 0
  [ "$o_code" -eq 142 ] || kill -s 0 "$o_child" 2>/dev/null || o_told=$o_code # 142 is our own tick
  return 1
}

o_wait() {
  o_told=127
  while :; do
    o_signalled=
    wait "$o_child" 2>/dev/null
    o_code=$?
    ! "o_${o_kept:+kept_}code_is_final" || break
    [ "$o_signalled" != tick ] || o_tick
  done
}

o_made_output() { case $o_creates in /*) [ -e "$o_creates" ] ;; *) [ -e "$o_cwd/$o_creates" ] ;; esac }

o_finish() {
  [ -z "$o_setup" ] || o_check_setup
  # What a failed attempt leaves running would meet its retry.
  [ "$o_code$o_why" = 0exit ] || o_signal_all KILL
  o_child=
  o_check_kernel_kills
  if [ "$o_code" -eq 0 ]; then
    case $o_why in
      exit) [ -z "$o_creates" ] || o_made_output || o_code=1 o_why=missing_output ;;
      out_of_memory) o_code=137 ;;
      *) o_code=143 ;;
    esac
  fi
  o_check_ending_signals
  o_persist o_record_end
  [ -n "$o_lane" ] || o_ring ended
}

# o_run COMMAND...: called by a task's own function, which has set o_id, o_attempt, o_workspace and the like.
o_run() {
  o_why=exit o_code=143
  o_start || { o_code=1 && return 1; }
  o_begin_watch
  if [ -n "$o_needs" ] && ! o_check_node >"$o_workspace/.stdout" 2>"$o_workspace/.stderr"; then
    o_code=1 o_why=unfit
  elif [ -n "$o_stop" ]; then
    o_why=stopped
  else
    ${o_kept:+o_keep_code} o_command "$@" </dev/null >"$o_workspace/.stdout" 2>"$o_workspace/.stderr" &
    o_child=$!
    [ -z "$o_stop" ] || o_on_stop TERM
    o_wait
  fi
  o_finish
}

o_prepare() {
  [ -n "$o_node" ] || read -r o_node 2>/dev/null </proc/sys/kernel/hostname || o_node=$(command -p uname -n)
  o_kept=${BASH_VERSION:+${o_claims}code.$o_node.$$}
  o_find_cgroup
  trap 'o_on_stop TERM' TERM
  trap 'o_on_stop INT' INT
  trap 'o_on_stop HUP' HUP
  trap 'o_on_stop TERM' XCPU
  trap 'o_forward USR1' USR1
  trap 'o_forward USR2' USR2
  trap 'o_signalled=tick' ALRM
}

# The tasks of an array ask once for each node.
o_probe_env() {
  o_name=${o_blocks:+${o_claims}env.$o_node}
  if [ -n "$o_reset" ] || [ -e "$o_name" ]; then
    o_reset=yes
  elif LC_ALL=C /usr/bin/env --default-signal=INT --version >/dev/null 2>&1; then
    o_reset=yes
    [ -z "$o_name" ] || true 2>/dev/null >"$o_name"
  fi
}

# o_main SLOT: the whole life of a job file that runs one task.
o_main() {
  o_claim_slot "$1" || { o_report_requeue; exit 0; }
  # shellcheck disable=SC1090
  . "$o_environment"
  o_prepare
  o_probe_env
  o_task "$1"
  o_stop_ticker
  exit "$o_code"
}

# o_task SLOT: each block of tasks takes the names of the one before, as a shell with many functions is slow.
o_task() {
  if [ -n "$o_blocks" ] && [ "${o_block-}" != $(($1 / o_block_size)) ]; then
    # shellcheck disable=SC1090
    . "$o_blocks$(($1 / o_block_size))" || return
    o_block=$(($1 / o_block_size))
  fi
  "o_task_$(($1 % o_block_size))"
}
