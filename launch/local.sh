#!/usr/bin/env bash
# Runs mvmoco as several processes on this machine, which talk over loopback.
#
# Usage: launch/local.sh [OPTION...] -- train --config=...
#
#   --processes COUNT     default: 2
#   --cpu-devices COUNT   give each this many simulated CPU devices, instead of one GPU
#   --port PORT           the coordinator's (default: 8476)
#   --dry-run             print the commands, and run none
# shellcheck source=lib/common.sh
source "$(dirname "$0")/lib/common.sh"

processes=2 cpu_devices='' port=8476

option() {
  case $1 in
    --processes) processes=$2 ;;
    --cpu-devices) cpu_devices=$2 ;;
    --port) port=$2 ;;
    *) return 1 ;;
  esac
  need_count "$@"
}

parse "$@"
((${#words[@]} == 0)) || fail "put ${words[0]} after --. See --help."
need_arguments

workers=()
trap 'kill -TERM "${workers[@]}" 2> /dev/null || true' INT TERM HUP
for ((rank = 0; rank < processes; rank++)); do
  devices=("JAX_LOCAL_DEVICE_IDS=$rank")
  [[ ! $cpu_devices ]] || devices=(JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=$cpu_devices")
  command=(env "JAX_COORDINATOR_ADDRESS=127.0.0.1:$port" "JAX_NUM_PROCESSES=$processes"
    "JAX_PROCESS_ID=$rank" "${devices[@]}" mvmoco "${arguments[@]}" --distributed)
  if [[ $dry_run ]]; then
    quoted "${command[@]}"
  else
    "${command[@]}" &
    workers+=($!)
  fi
done

failure=0
for worker in "${workers[@]}"; do
  # A signal ends `wait` early, while the workers are still saving.
  while status=0 && { wait "$worker" || status=$?; } && kill -0 "$worker" 2> /dev/null; do :; done
  ((failure)) || failure=$status
done
exit "$failure"
