# shellcheck shell=bash
# A TPU pod's life, as gcloud commands. They may run where `set -e` is off, hence each `&&`.
launch=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=lib/common.sh
source "$launch/lib/common.sh"

switches='--spot --queued'
name='' zone='' project='' type='' runtime='' spot='' queued='' setup='' poll=30
create_flags=()
worker=mvmoco/checkout/launch/lib/worker.sh

pod_option() {
  case $1 in
    --zone) zone=$2 ;;
    --project) project=$2 ;;
    --type) type=$2 ;;
    --runtime) runtime=$2 ;;
    --spot) spot=1 ;;
    --queued) queued=1 ;;
    --create-flag) create_flags+=("$2") ;;
    --setup) setup=$2 ;;
    --poll) need_count "$@" && poll=$2 ;;
    *) return 1 ;;
  esac
}

need_pod() { [[ $name && $zone ]] || fail "give the pod's name and its --zone. See --help."; }

need_hardware() { [[ $type && $runtime ]] || fail "creating a pod needs --type and --runtime."; }

tpus() {
  run gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet
}

on_every_host() { tpus tpu-vm ssh "$name" --worker=all "--command=$1"; }

# Prints nothing for what does not exist. Unlike `describe`, a list fails only if gcloud does.
state_of() {
  tpus "$1" list "--format=value(name.basename(),$2)" | awk -v name="$name" '$1 == name {print $2}'
}

# Prints READY, MISSING, STOPPED, LOST (it must be deleted and created again), or a passing state.
pod_state() {
  local state=ACTIVE
  if [[ $queued ]]; then state=$(state_of queued-resources state.state) || return; fi
  if [[ $state == ACTIVE ]]; then
    state=$(state_of tpu-vm state) || return
    [[ $state || ! $queued ]] || state=FAILED
  fi
  case $state in
    '') echo MISSING ;;
    PREEMPTED | TERMINATED | SUSPENDED | FAILED) echo LOST ;;
    *) echo "$state" ;;
  esac
}

pod_create() {
  local state flags=("--accelerator-type=$type" ${spot:+--spot} "${create_flags[@]}")
  if [[ ! $queued ]]; then
    tpus tpu-vm create "$name" "--version=$runtime" "${flags[@]}"
    return
  fi
  tpus queued-resources create "$name" "--node-id=$name" "--runtime-version=$runtime" \
    "${flags[@]}" || return
  until [[ $dry_run ]] || { state=$(pod_state) && [[ $state == READY ]]; }; do
    [[ $state != LOST && $state != MISSING ]] || { echo "The request for $name failed." && return 1; }
    echo "Waiting for $name: ${state:-no answer}."
    sleep "$poll"
  done
}

pod_delete() {
  if [[ $queued ]]; then tpus queued-resources delete "$name" --force; else tpus tpu-vm delete "$name"; fi
}

# Only what a wheel needs travels, so no run, data set or secret in the checkout does.
pod_install() (
  archive=mvmoco.tar.gz
  if [[ ! $dry_run ]]; then
    scratch=$(mktemp -d) || exit
    trap 'rm -r "$scratch"' EXIT
    archive=$scratch/$archive
  fi
  unpack='rm -rf mvmoco/checkout && mkdir -p mvmoco/checkout'
  unpack+=' && tar -xzf mvmoco.tar.gz -C mvmoco/checkout'
  run tar -czf "$archive" -C "$launch/.." --exclude=__pycache__ \
    pyproject.toml setup.py README.md LICENSE mvmoco_jax configs launch &&
    tpus tpu-vm scp "$archive" "$name:mvmoco.tar.gz" --worker=all &&
    on_every_host "$unpack && bash $worker install" &&
    { [[ ! $setup ]] || on_every_host "$setup"; }
)

pod_start() { on_every_host "$(quoted bash "$worker" start "${arguments[@]}")"; }

pod_stop() { on_every_host "bash $worker stop"; }

pod_logs() { on_every_host "bash $worker logs $1"; }

# Prints a line for each host: "running", "idle", or "exit STATUS".
pod_status() { on_every_host "if test -f $worker; then bash $worker status; else echo idle; fi"; }
