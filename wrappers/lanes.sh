# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# Works through a packed sweep inside one allocation. Each lane is a shell that claims task after task.

# Gives this lane its own share of the allocation's GPUs.
o_share_gpus() {
  o_first=$((o_lane * o_gpus)) o_number=0 o_share='' o_all=${CUDA_VISIBLE_DEVICES:-${ROCR_VISIBLE_DEVICES-}}
  while [ "$o_number" -lt $((o_first + o_gpus)) ]; do
    o_device=${o_all%%,*}
    case $o_all in *,*) o_all=${o_all#*,} ;; *) o_all='' ;; esac
    [ "$o_number" -lt "$o_first" ] || o_share=${o_share:+$o_share,}${o_device:-$o_number}
    o_number=$((o_number + 1))
  done
  if [ -n "${ROCR_VISIBLE_DEVICES-}" ]; then
    export ROCR_VISIBLE_DEVICES="$o_share"
    unset CUDA_VISIBLE_DEVICES
  else
    export CUDA_VISIBLE_DEVICES="$o_share"
  fi
}

# Without a time limit, a task is expected to take as long as the longest so far.
o_next_task_fits() {
  [ -n "$o_pack_time" ] && { [ "$o_done" -gt 0 ] || [ "$o_life" -gt 1 ]; } || return 0
  [ $((o_now - o_opened + (${o_time:-0} ? ${o_time:-0} * 100 : o_longest) + 100)) -lt $((o_pack_time * 100)) ]
}

o_tell_ends() {
  [ -z "$o_news" ] || o_ring ended "${o_news#,}"
  o_news='' o_rung=$o_now
}

# At a tick, for a task that was expected to be quick.
o_tell_all() {
  o_tell_ends
  o_ring started
  o_quick=
}

# Quick tasks share one ring of the doorbell, and none is made for their starts.
o_after_task() {
  o_clock
  o_took=$((o_now - o_began)) o_began=$o_now o_done=$((o_done + 1)) o_news=$o_news,$o_position o_quick=''
  o_longest=$((o_took > o_longest ? o_took : o_longest)) o_make_ahead=1
  [ "$o_took" -ge 10 ] || o_quick=yes o_make_ahead=$((100 - (o_next % 100)))
  # One lane makes the next hundred in good time, or every lane would.
  [ -z "$o_quick" ] || [ $((o_slot % 100)) -ne 50 ] || o_make_workspaces $((o_slot + 50)) 100
  [ $((o_now - o_rung)) -lt 20 ] && [ -n "$o_quick" ] && [ "${#o_news}" -lt 200 ] || o_tell_ends
}

# A hint that spares a lane from trying every slot. All below it are claimed.
o_skip_to_hint() {
  read -r o_hint 2>/dev/null <"${o_claims}next" || return 0
  case $o_hint in '' | 0* | *[!0-9]*) ;; *) [ "$o_hint" -le "$o_next" ] || o_next=$o_hint ;; esac
}

o_work() {
  o_next=0 o_done=0 o_longest=0 o_news='' o_rung=0
  o_prepare
  case $o_warn_signal in INT | QUIT) o_probe_env ;; esac
  [ -z "$o_gpus" ] || o_share_gpus
  o_clock
  o_began=$o_now
  while [ "$o_next" -lt "$o_size" ] && [ -z "$o_stop" ]; do
    o_next=$((o_next + 1))
    if [ -e "$o_claims$((o_next - 1))" ]; then
      [ $((o_next % 16)) -ne 0 ] || o_skip_to_hint
    elif ! o_next_task_fits; then
      break
    elif o_claim_slot $((o_next - 1)); then
      [ $((o_next % 16)) -ne 0 ] || echo "$o_next" 1<>"${o_claims}next"
      o_task "$o_slot" || break
      o_after_task
    elif o_is_called_off; then
      break
    elif [ -e "$o_claim" ] || o_can_create; then
      o_skip_to_hint
    else
      break
    fi
  done
  o_tell_ends
  o_stop_ticker
}

# A network file system may deny a claim that it has just refused to create twice. A full disk refuses any new file.
o_can_create() { true 2>/dev/null >"${o_claims}probe.$o_native.$o_lane"; }

# A lane that was killed is replaced. Its task is tried again once the allocation is over.
o_keep_lane() {
  trap 'o_stop=yes' TERM INT HUP
  for o_life in 1 2 3 4 5; do
    ORCH_LANE=$o_mark.$o_native.$1 /bin/sh "$0" "$1" "$o_opened" "$o_life"
    [ $? -gt 128 ] && [ -z "$o_stop" ] || return 0
    # The dead lane's command may live on, in the way of the next task.
    (o_slot=$o_mark.$o_native.$1 o_mark=ORCH_LANE && o_signal_all KILL)
  done
}

# Without arguments it is the allocation. With its number, the allocation's start and its life's number, it is a lane.
o_pack() {
  o_lane=${1-} o_opened=${2-} o_life=${3-} o_native=$ORCH_JOB_ID
  if [ -n "$o_lane" ]; then
    o_work
    exit 0
  fi
  o_clock
  o_opened=$o_now o_number=0
  trap 'o_stop=yes' TERM INT HUP
  while [ "$o_number" -lt "$o_lanes" ]; do
    o_keep_lane "$o_number" &
    o_number=$((o_number + 1))
  done
  until wait; do :; done
}
