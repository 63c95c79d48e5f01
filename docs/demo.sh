#!/bin/sh
# A short tour, in a state directory of its own. The argument names the back end.
# shellcheck disable=SC2016 # The jobs expand them.
set -eu
export ORCH_BACKEND="${1:-local}"
# Below the current directory, as a cluster's nodes seldom see /tmp.
ORCH_HOME=$(mktemp -d "$PWD/.demo.XXXXXX")
export ORCH_HOME
trap 'orch daemon stop; rm -rf "$ORCH_HOME"' EXIT
trap 'exit 130' INT TERM

step() { printf '\n== %s\n' "$1"; }

step "Run a job on $ORCH_BACKEND, and stream its output"
orch run --time 1m --name hello -- sh -c 'echo "hello from job $ORCH_JOB_ID"; sleep 1; echo goodbye'

step "Its life cycle, as events"
orch events

step "Its markers"
workspace=$(orch show --json hello | sed 's/.*"workspace": *"\([^"]*\)".*/\1/')
(cd "$workspace" && ls -1 .app_wrapper_* .jobPID .stdout .stderr)

step "A job that fails once, and is tried again"
orch wait "$(orch submit --time 1m --retries 1 --name flaky -- sh -c '[ "$ORCH_ATTEMPT" = 2 ]')"
orch show flaky

step "A sweep of 100 tasks in one allocation"
orch wait "$(orch submit --time 1m --array 1-100 --pack 1 --name sweep -- test '{index}' -gt 0)"
orch ls
