# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# What only sweeps need. Their tasks have no workspace until they are about to start.

o_make_ahead=1

# o_make_workspaces SLOT COUNT: quick tasks share one mkdir.
o_make_workspaces() (
  o_list='' o_next=$1
  # shellcheck disable=SC2317,SC2329 # The tasks' functions call it.
  o_sweep_task() { o_list="$o_list $(($1 / 1000))/$2"; }
  cd "$o_sweep_root" || exit
  while [ "$o_next" -lt $(($1 + $2)) ] && [ "$o_next" -lt "$o_size" ]; do
    o_task "$o_next"
    o_next=$((o_next + 1))
  done
  # shellcheck disable=SC2086 # Only digits and slashes.
  [ -z "$o_list" ] || command -p mkdir -p $o_list
)

# A gate is made a directory only when all the sweep's tasks have been cancelled.
o_is_called_off() { [ -d "$o_gates$((o_slot / o_block_size))" ]; }

o_pass_gate() {
  [ "${o_gate-}" != $((o_slot / o_block_size)) ] || return 0
  true 2>/dev/null >>"$o_gates$((o_slot / o_block_size))" && o_gate=$((o_slot / o_block_size))
}
