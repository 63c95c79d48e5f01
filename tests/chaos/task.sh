#!/bin/sh
# task.sh TALLY FAILURES SECONDS: tallies its start and its end, and fails in its first FAILURES attempts.
echo "start $ORCH_JOB_ID $ORCH_ATTEMPT" >>"$1"
[ "$3" = 0 ] || sleep "$3" || exit
code=$((ORCH_ATTEMPT <= $2 ? 3 : 0))
echo "end $ORCH_JOB_ID $ORCH_ATTEMPT $code" >>"$1"
exit "$code"
