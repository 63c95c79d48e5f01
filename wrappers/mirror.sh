# shellcheck shell=sh
# shellcheck disable=SC2154 # The caller sets o_cut, o_full and the o_have_ variables.
# Reports on the tasks of a host that does not share our file system. The report is a row of sections, each of which
# begins with a line that holds o_cut. A task that has no news costs no process.

o_section() { printf '\n%s %s %s %s\n' "$o_cut" "$o_number" "$1" "$2"; }

# o_report NUMBER DIRECTORY TOKEN DONE: DONE lists the slots that are wanted no more, as "first-last first-last ".
o_report() {
  o_number=$1 o_token=$3 o_done=$4 o_first=-1 o_last=-1 o_markers=''
  cd "$2" 2>/dev/null || return 0
  if [ -f ".tasks.$3" ]; then
    # shellcheck disable=SC1090
    . "./.tasks.$3"
  else
    # The launch never arrived whole, or has been purged. The claims that we have won still count.
    for o_claim in ".claim.$3".*; do [ ! -d "$o_claim" ] || o_markers="$o_markers $o_claim"; done
  fi
  [ -n "$o_markers" ] || return 0
  o_section 0 markers
  # shellcheck disable=SC2086 # Only tokens and digits.
  printf '%s\n' $o_markers | tar -cf - -T -
}

# o_task SLOT ATTEMPT WORKSPACE SCHEDULER-LOG OUTPUT...: the file of tasks calls it for each slot in turn.
o_task() {
  while [ "$1" -gt "$o_last" ] && [ -n "$o_done" ]; do
    o_first=${o_done%%-*} o_done=${o_done#*-}
    o_last=${o_done%% *} o_done=${o_done#* }
  done
  [ "$1" -lt "$o_first" ] || [ "$1" -gt "$o_last" ] || return 0
  o_slot=$1 o_claim=.claim.$o_token.$1 o_workspace=$3 o_logs=$3 o_ended=''
  # The end is looked for first, so that the logs and outputs that come with it are whole.
  if [ -f "$o_claim" ] && [ -f "$o_claim.end" ] && read -r _ <"$o_claim.end"; then o_ended=yes; fi
  if [ -n "$o_ended$o_full" ] && [ -s "$4" ] && o_plain "$4"; then o_section "$1" notice && tail -c 4096 "./$4"; fi
  [ -e "$o_claim" ] || return 0
  eval "o_have=\${o_have_${o_number}_$1-}"
  if [ -z "$o_have" ] || [ -n "$o_ended" ]; then o_markers="$o_markers $o_claim${o_ended:+ $o_claim.end}"; fi
  # Until the claim has its line, the logs are those of the attempt before.
  [ -f "$o_claim" ] && read -r _ <"$o_claim" || return 0
  [ -n "$o_have" ] || o_section "$1" started
  [ ! -d "$3/.attempts/$2" ] || o_logs=$3/.attempts/$2
  o_have=${o_have:-0 0}
  o_log stdout "${o_have% *}"
  o_log stderr "${o_have#* }"
  shift 4
  if [ -n "$o_ended" ] && [ $# -gt 0 ]; then o_outputs "$@"; fi
}

o_plain() { [ -f "$1" ] && [ ! -h "$1" ]; }

# o_log NAME OFFSET
o_log() {
  [ -s "$o_logs/.$1" ] && o_plain "$o_logs/.$1" || return 0
  if [ -z "$o_ended$o_full" ]; then
    # shellcheck disable=SC3013 # Every sh has -nt.
    [ ! "$o_claim.$1" -nt "$o_logs/.$1" ] || return 0
    echo >"$o_claim.$1"
  fi
  o_section "$o_slot" "$1"
  tail -c "+$(($2 + 1))" "$o_logs/.$1"
}

o_outputs() {
  for o_path; do
    shift
    [ ! -e "$o_workspace/$o_path" ] || set -- "$@" "./$o_path"
  done
  [ $# -gt 0 ] || return 0
  o_section "$o_slot" outputs
  tar -cf - -C "$o_workspace" "$@" || o_section "$o_slot" unreadable
}

# o_void DIRECTORY CLAIM...: the directory is made if need be, as its files may still be on their way.
o_void() {
  mkdir -p "$1" && cd "$1" && shift || exit
  for o_claim; do mkdir "$o_claim" 2>/dev/null || [ -e "$o_claim" ] || mkdir "$o_claim" || exit; done
}

# o_stop DIRECTORY CLAIM...
o_stop() {
  cd "$1" 2>/dev/null && shift || return 0
  for o_claim; do true >"$o_claim.stop"; done
}

# o_remove DIRECTORY: out of reach first, or a late copy of a job file could win a claim that has just been removed.
o_remove() {
  mv "$1" "$1.spent" 2>/dev/null
  # shellcheck disable=SC2034 # The caller reads it.
  rm -rf "$1.spent" && [ ! -e "$1" ] || o_failed=1
}
