# shellcheck shell=sh
# shellcheck disable=SC2016 # The quoted programs are for awk, or for another shell.
# Runs on an ssh host or a login node, for the length of one call.

# o_launch SCRIPT LOG TOKEN: prints the job file's PID. The token on its command line tells it from any other process.
o_launch() {
  [ -r "$1" ] && true >>"$2" && cd / || return 66
  command -v setsid >/dev/null || { echo 'setsid is not installed' >&2 && return 127; }
  o_pid=$(o_keep "$@" &)
  [ -n "$o_pid" ] && echo "$o_pid"
}

# Stays to end what the job leaves in the background, once that has had time to flush its output.
o_keep() {
  exec 3>&1 </dev/null >>"$2" 2>&1
  # The job file gives its own PID, as setsid may fork.
  setsid /bin/sh -c 'echo $$ >&3 && exec /bin/sh "$@" 3>&-' sh "$1" "$3" &
  exec 3>&- >/dev/null 2>&1
  wait
  kill -s 0 -- "-$!" && sleep 2 && ! kill -s 0 "$!" && kill -s KILL -- "-$!"
}

# Prints "PID PARENT TOKEN" for each of our processes whose command line ends like a token.
o_list() {
  unset COLUMNS
  o_all=$(ps -U "$(id -u)" -o pid= -o ppid= -o args=) || return
  printf '%s\n' "$o_all" | awk '$NF ~ /^[A-Za-z0-9_]+-[0-9a-f]+$/ { print $1, $2, $NF }'
}

# Reads the marks of launches, one a line, and kills every process that has one in its environment.
o_kill_marked() {
  # shellcheck disable=SC2062 # The patterns come from stdin.
  sed 's/.*/^&=/' | grep -lzs -f - /proc/[0-9]*/environ | while IFS=/ read -r _ _ o_pid _; do
    kill -s KILL "$o_pid" 2>/dev/null
  done
  return 0
}

o_cancel() {
  for o_pid; do kill -s TERM "$o_pid" && kill -s CONT -- "-$o_pid"; done 2>/dev/null
  return 0
}

# o_client PROGRAM COMMAND...: many sites put the scheduler's PROGRAM on PATH only in a login shell.
o_client() {
  if command -v "$1" >/dev/null || ! command -v bash >/dev/null; then
    shift && "$@"
  else
    shift && bash -l -c 'exec "$@" <&3 >&4 2>&5 3<&- 4>&- 5>&-' bash "$@" 3<&0 4>&1 5>&2 </dev/null >/dev/null 2>&1
  fi
}
