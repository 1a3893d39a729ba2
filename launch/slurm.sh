#!/usr/bin/env bash
# Submits mvmoco to Slurm, one task for each GPU. Shortly before its time limit the job saves and
# requeues itself, as it does after a crash. Slurm requeues it after a preemption or a node's failure.
#
# Usage: launch/slurm.sh [OPTION...] -- train --config=...
#
# Run it in the environment that has mvmoco, from a directory that the nodes share.
#
#   --nodes COUNT        default: 1
#   --gpus COUNT         on each node (default: 8)
#   --cpus COUNT         for each GPU (default: 8)
#   --time LIMIT         of one allocation (default: 24:00:00)
#   --tries COUNT        how many allocations at most (default: 10)
#   --sbatch-flag FLAG   one more flag for sbatch, such as --partition=gpu; may be repeated
#   --dry-run            print the command, and run none
# shellcheck source=lib/common.sh
source "$(dirname "$0")/lib/common.sh"

nodes=1 gpus=8 cpus=8 time=24:00:00 tries=10
flags=()

option() {
  case $1 in
    --nodes) need_count "$@" && nodes=$2 ;;
    --gpus) need_count "$@" && gpus=$2 ;;
    --cpus) need_count "$@" && cpus=$2 ;;
    --tries) need_count "$@" && tries=$2 ;;
    --time) time=$2 ;;
    --sbatch-flag) flags+=("$2") ;;
    *) return 1 ;;
  esac
}

parse "$@"
((${#words[@]} == 0)) || fail "put ${words[0]} after --. See --help."
need_arguments
run sbatch --job-name=mvmoco "--nodes=$nodes" "--ntasks-per-node=$gpus" "--gpus-per-node=$gpus" \
  "--cpus-per-task=$cpus" "--time=$time" --requeue --signal=B:USR1@180 --open-mode=append \
  "${flags[@]}" "$(dirname "$0")/lib/job.sh" "$tries" "${arguments[@]}"
