# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# shellcheck disable=SC2016 # The quoted programs are for awk.
# --signal: warns the command before its time limit.

# A shell around the program would die of the warning, so it goes to the outermost processes that have a handler.
# Those outside the family get it from their launcher.
o_warn() {
  o_warned=1 o_pid=$(o_command_pid)
  o_listeners=$(o_processes | command -p awk -v root="$o_pid" -v bit=$((o_warn_number - 1)) '
    function has(mask) {
      return int((index("0123456789abcdef", substr(mask, length(mask) - int(bit / 4), 1)) - 1) / 2 ^ (bit % 4)) % 2
    }
    {
      pid = $1; file = "/proc/" pid "/status"
      while ((getline <file) > 0) if ($1 == "PPid:") parent[pid] = $2; else if ($1 == "SigCgt:" && has($2)) listens[pid]
      close(file)
    }
    END {
      for (pid in listens) {
        for (up = pid; up != root && up in parent && !(parent[up] in listens); ) up = parent[up]
        if (up == root) print pid
      }
    }')
  # shellcheck disable=SC2086 # Only numbers.
  kill -s "$o_warn_signal" ${o_listeners:-$o_pid} 2>/dev/null
}
