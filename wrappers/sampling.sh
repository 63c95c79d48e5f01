# shellcheck shell=sh
# shellcheck disable=SC2154,SC2034 # The o_ variables are shared with the rest of the job file.
# shellcheck disable=SC2016 # The quoted programs are for awk.
# Measures the memory that a command holds, and ends it past its limit.

o_sample_memory() {
  o_next_sample=$((o_ticks < 30 ? o_ticks * 2 : o_ticks + 30))
  # RSS counts a shared page once for each process. Before that gets a job killed, the exact figure is read.
  # The second figure is the most that any one process has held, which may have been between two samples.
  o_used=$(o_processes | command -p awk -v limit="${o_memory_kib:-0}" '
    {
      rss[$1] = $2; sum += $2; file = "/proc/" $1 "/status"
      while ((getline <file) > 0) if ($1 == "VmHWM:" && $2 > most) most = $2
      close(file)
    }
    END {
      if (limit && sum > limit) for (pid in rss) {
        file = "/proc/" pid "/smaps_rollup"
        while ((getline <file) > 0) if ($1 == "Pss:") sum += $2 - rss[pid]
        close(file)
      }
      printf "%.0f %.0f\n", sum, most
    }')
  for o_value in $o_used; do [ "$o_value" -le "$o_peak_kib" ] || o_peak_kib=$o_value; done
  if [ -n "$o_memory_kib" ] && [ -n "$o_used" ] && [ "${o_used% *}" -gt "$o_memory_kib" ]; then o_end_command out_of_memory KILL 1; fi
}
