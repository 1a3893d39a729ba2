#!/usr/bin/env bash
# The job that slurm.sh submits: job.sh TRIES MVMOCO_ARGUMENT...
most_tries=$1 cancelled=''
shift

# USR1 warns of the time limit. TERM means that Slurm ends the job, and decides what follows.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' USR1
trap 'cancelled=1' TERM
# The tasks get time to end by themselves. srun gives the highest status, and a killed task's
# would hide a mistake's.
srun "--cpus-per-task=$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=600 \
  mvmoco "$@" --distributed &
step=$!
# A signal ends `wait` early, while the tasks are still saving.
while wait "$step"; status=$?; kill -0 "$step" 2> /dev/null; do :; done

# Status 1 is a mistake, which another try would repeat.
if ((status > 1 && ${SLURM_RESTART_COUNT:-0} + 1 < most_tries)) && [[ ! $cancelled ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
