# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# shellcheck disable=SC2016 # The quoted programs are for awk.
# Watches a running command: signals, the time limit, memory. Times are in hundredths of a second.

o_clock() {
  if [ -r /proc/uptime ]; then
    read -r o_now _ </proc/uptime
    o_now=${o_now%.*}${o_now#*.}
  else
    o_now=$(command -p date +%s)00
  fi
}

o_start_ticker() {
  [ -z "$o_ticker" ] || return 0
  (
    trap '' TERM HUP USR1 USR2 XCPU
    while :; do
      command -p sleep 1 &
      trap 'kill -s KILL $!; wait; exit' VTALRM
      wait $! && trap - VTALRM && kill -s ALRM $$ || exit
    done
  ) </dev/null >/dev/null 2>&1 &
  o_ticker=$!
}

# It leaves no orphan, as some schedulers read all of /proc several times for each job.
o_stop_ticker() { [ -z "$o_ticker" ] || { kill -s VTALRM "$o_ticker" && wait "$o_ticker"; } 2>/dev/null; }

o_begin_watch() {
  o_warned=0 o_peak_kib=0 o_elapsed=0 o_ticks=0 o_next_sample=1 o_kill_at='' o_heard='' o_sent=''
  [ -n "$o_watched" ] || return 0
  [ -n "$o_lane" ] && [ -z "$o_time" ] || o_clock # a lane has just read it
  o_start_ticker
}

# Prints "PID RSS" for the command, its descendants, and whatever left the family but still has the attempt's mark.
# On a node without ps, the mark alone finds them.
o_processes() {
  {
    command -p grep -lzsx "$o_mark=$o_slot" /proc/[0-9]*/environ
    command -p ps -A -o pid= -o ppid= -o rss=
  } 2>/dev/null | command -p awk -v root="$o_child" '
    /^\/proc/ { split($0, part, "/"); ours[part[3]]; rss[part[3]]; next }
    { parent[$1] = $2; rss[$1] = $3 }
    END {
      if (root != "") ours[root]
      do { more = 0; for (pid in parent) if (!(pid in ours) && parent[pid] in ours) { ours[pid]; more = 1 } } while (more)
      for (pid in ours) if (pid != root || pid in rss) print pid, rss[pid] + 0
    }'
}

# A scheduler's own signal to the whole job must not cut this short.
o_signal_all() (
  trap '' TERM INT HUP USR1 USR2 XCPU
  o_processes | while read -r o_pid _; do kill -s "$1" "$o_pid"; done 2>/dev/null
)

o_command_pid() {
  [ -n "$o_kept" ] || { echo "$o_child" && return; }
  command -p grep -lsx "PPid:.$o_child" /proc/[0-9]*/status | command -p cut -d / -f 3
}

o_forward() {
  o_signalled=${o_signalled:-yes} o_heard=$1
  [ -z "$o_child" ] || kill -s "$1" "$(o_command_pid)" 2>/dev/null
}

# Some schedulers end a job with a signal that anybody may send. Only they can say whether they did.
o_check_ending_signals() {
  [ "$o_why" = exit ] && [ -n "$o_ending_signals" ] || return 0
  [ "$o_code" -le 128 ] || o_heard="$o_heard $(kill -l "$o_code" 2>/dev/null)"
  for o_name in $o_ending_signals; do
    case " $o_heard " in *" $o_name "*) o_why=stopped ;; esac
  done
}

# o_end_command WHY SIGNAL SECONDS: KILL follows after that long. The first reason stands, and each signal goes once.
o_end_command() {
  [ "$o_why" != exit ] || o_why=$1
  case $o_sent in *"$2"*) ;; *) o_sent="$o_sent $2" && o_signal_all "$2" ;; esac
  [ -n "$o_kill_at" ] || [ -z "$3" ] || o_kill_at=$((o_ticks + $3))
  o_start_ticker
}

o_on_stop() {
  o_stop=yes o_signalled=${o_signalled:-yes}
  [ -n "$o_child" ] || return 0
  # A scheduler decides for itself how long its job may take to stop.
  if [ -n "$o_scheduled" ]; then o_end_command stopped "$1" ''; else o_end_command stopped "$1" 6; fi
}

o_tick() {
  o_ticks=$((o_ticks + 1)) o_before=${o_now-}
  o_clock
  [ -z "$o_quick" ] || o_tell_all
  o_step=$((o_now - ${o_before:-$o_now}))
  # A long gap means that the job was suspended, which does not count against it.
  o_elapsed=$((o_elapsed + (o_step > 1000 ? 100 : o_step)))
  if [ -n "$o_kill_at" ] && [ "$o_ticks" -ge "$o_kill_at" ]; then o_signal_all KILL; fi
  [ ! -e "$o_claim.stop" ] || o_end_command stopped TERM 3
  if [ -n "$o_warn_at" ] && [ "$o_warned" = 0 ] && [ "$o_elapsed" -ge $((o_warn_at * 100)) ]; then o_warn; fi
  if [ -n "$o_time" ] && [ "$o_elapsed" -ge $((o_time * 100)) ]; then o_end_command timeout TERM 6; fi
  [ -n "$o_watched" ] && [ "$o_elapsed" -ge 50 ] || return 0 # a lane's tick may come just after a task's start
  if [ -n "$o_memory_kib" ] || [ "$o_ticks" -ge "$o_next_sample" ]; then o_sample_memory; fi
}

o_find_cgroup() {
  o_events='' o_own_cgroup='' o_kills=0
  [ -r /proc/self/cgroup ] || return 0
  while IFS=: read -r _ o_controller o_path; do
    case $o_controller in
      memory) o_events=/sys/fs/cgroup/memory$o_path/memory.oom_control o_peak_name=memory.max_usage_in_bytes && break ;;
      '') o_events=/sys/fs/cgroup$o_path/memory.events o_peak_name=memory.peak ;;
    esac
  done </proc/self/cgroup
  [ -r "$o_events" ] || { o_events='' && return 0; }
  [ -z "$o_scheduled" ] || case $o_events in */job_"${SLURM_JOB_ID-}"/* | *jobid/"$o_native"/*) o_own_cgroup=yes ;; esac
  # Each srun has a cgroup beside ours, and in version 2 the job's counts for them all.
  o_path=${o_events%%/job_"${SLURM_JOB_ID-}"/*}/job_${SLURM_JOB_ID-}/memory.events
  if [ -n "$o_own_cgroup" ] && [ -r "$o_path" ]; then o_events=$o_path; fi
  o_count_kills
}

o_count_kills() {
  o_kills_before=$o_kills
  while read -r o_name o_value; do [ "$o_name" != oom_kill ] || o_kills=$o_value; done <"$o_events"
}

# In a cgroup that others share, a kill is ours only if our command died of one.
o_check_kernel_kills() {
  [ -n "$o_events" ] && { [ -n "$o_own_cgroup" ] || [ "$o_code" -eq 137 ]; } || return 0
  o_count_kills
  if [ "$o_why" = exit ] && [ "$o_kills" -gt "$o_kills_before" ]; then o_why=out_of_memory; fi
  if [ -n "$o_own_cgroup" ] && read -r o_value 2>/dev/null <"${o_events%/*}/$o_peak_name"; then
    # The cgroup's peak includes the page cache, so it stands in only where no sample was taken.
    [ "$o_peak_kib" -gt 0 ] || o_peak_kib=$((o_value / 1024))
  fi
}
