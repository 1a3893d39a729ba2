#!/usr/bin/env bash
# Sees a run through on a TPU pod: creates the pod, installs, starts, and does so again after a
# preemption or a crash. At the end it deletes the pod, unless that was there before.
# The hosts' output is added to NAME.log here whenever a try ends.
#
# Usage: launch/supervise.sh NAME --zone ZONE --type TYPE --runtime VERSION [OPTION...] \
#          -- train --config=... --workdir=gs://...
#
#   --tries COUNT    how often to start the run at most (default: 10)
#   --keep           leave the pod at the end
#   --poll SECONDS   how often to look at the pod (default: 30)
#   --patience COUNT how many looks in a row may find a host unreachable (default: 20)
#   --dry-run        print the commands of one try, and run none
#
# --project, --spot, --queued, --create-flag and --setup are those of tpu.sh.
# shellcheck source=lib/pod.sh
source "$(dirname "$0")/lib/pod.sh"

switches+=' --keep'
most_tries=10 patience=20 keep='' created=''

option() {
  case $1 in
    --tries) need_count "$@" && most_tries=$2 ;;
    --patience) need_count "$@" && patience=$2 ;;
    --keep) keep=1 ;;
    *) pod_option "$@" ;;
  esac
}

finish() {
  echo "$2"
  trap - EXIT
  if [[ $keep || ! $created ]]; then
    echo "The pod $name is left as it is. Delete it with tpu.sh when you are done."
  elif [[ $(pod_state) != MISSING ]]; then
    pod_delete
  fi
  exit "$1"
}

keep_logs() { pod_logs --all >> "$name.log" || true; }

# Brings a pod from this state to one on which the run has been started.
try() {
  if [[ $1 == LOST ]]; then pod_delete || return; fi
  if [[ $1 != READY ]]; then
    created=1
    pod_create || return
  fi
  pod_install && pod_start
}

parse "$@"
((${#words[@]} == 1)) || fail "give the pod's name. See --help."
name=${words[0]}
need_pod && need_hardware && need_arguments
[[ " ${arguments[*]}" =~ \ --(workdir|resume)[=\ ]gs:// ]] ||
  fail "give --workdir=gs://... after --, since a preempted pod loses its disks."
if [[ $dry_run ]]; then
  try MISSING && pod_status && { [[ $keep ]] || pod_delete; }
  exit
fi

pod_state > /dev/null # a wrong zone or project ends here
trap 'echo "The supervisor has stopped, and the pod $name has not. Run this again, or use tpu.sh."' EXIT
tries=0 silent=0 started=''
for (( ; ; )); do
  state=$(pod_state) || state=UNKNOWN
  hosts=''
  if [[ $state == READY ]] && ! hosts=$(pod_status); then state=UNREACHABLE; fi
  if [[ $state == UNREACHABLE ]]; then ((++silent)); else silent=0; fi
  if [[ $state == STOPPED ]]; then
    keep=1
    finish 1 "Someone has stopped the pod. Start it, and run this again."
  elif ((silent >= patience)); then
    keep_logs
    [[ $created ]] || finish 1 "A host does not answer."
    state=LOST hosts='' silent=0
  fi

  if [[ $hosts == *running* ]]; then
    started=1
  elif [[ $state =~ ^(READY|MISSING|LOST)$ ]]; then
    if [[ $started && $hosts ]]; then
      keep_logs
      pod_logs --last || true
      case $(sort -u <<< "$hosts") in
        'exit 0') finish 0 "The run has finished." ;;
        'exit 1') finish 1 "Every host has refused the run, so another try would not help." ;;
      esac
    fi
    ((++tries <= most_tries)) || finish 1 "Giving up after $most_tries tries."
    echo "Try $tries of $most_tries, with the pod $state."
    if try "$state"; then started=1; else started=''; fi
  else
    echo "Waiting for $name: $state."
  fi
  sleep "$poll"
done
