#!/usr/bin/env bash
# What tpu.sh and supervise.sh run on each host of a pod. All of it lives in ~/mvmoco.
set -eo pipefail
self=$(realpath "$0")
cd ~/mvmoco

# The lock dies with its holders, so a host that has rebooted is idle.
is_running() { ! flock --nonblock --shared lock true; }

case $1 in
  install)
    # A TPU VM's own Python is too old, and uv brings another.
    PATH=$PATH:$PWD/tools/bin
    command -v uv > /dev/null || python3 -m pip install --quiet --target tools uv
    [[ -x venv/bin/python ]] || uv venv --quiet --python 3.12 venv
    uv pip install --quiet --python venv/bin/python --reinstall-package mvmoco './checkout[tpu]'
    ;;
  start)
    # gcloud repeats a command whose connection broke.
    exec 9> lock
    flock --wait 1 9 || { echo "Already running." && exit; }
    rm -f status pid
    setsid bash "$self" run "${@:2}" >> log 2>&1 < /dev/null &
    ;;
  run)
    (cd checkout && exec ../venv/bin/mvmoco "${@:2}" --distributed) &
    echo $! > pid
    status=0
    wait $! || status=$?
    echo "$status" > status
    ;;
  stop)
    if is_running; then kill -TERM "$(< pid)"; fi
    flock --wait 300 --shared lock true
    ;;
  status)
    if is_running; then
      echo running
    elif [[ -s status ]]; then
      echo "exit $(< status)"
    else
      echo idle
    fi
    ;;
  logs)
    if [[ ${2-} == --follow ]] && is_running; then
      tail --lines=20 --follow "--pid=$(< pid)" log
    elif [[ ${2-} == --all ]]; then
      cat log
    else
      tail --lines=20 log
    fi
    ;;
esac
