#!/usr/bin/env bash
# Runs mvmoco on a TPU pod, one step at a time. supervise.sh does all of them for you.
#
# Usage: launch/tpu.sh COMMAND NAME --zone ZONE [OPTION...] [-- MVMOCO_ARGUMENT...]
#
#   create    make the pod, and wait until it is ready
#   install   put Python and this checkout on every host
#   start     run mvmoco on every host, as in: -- train --config=imagenet --workdir=gs://...
#   status    print "running", "idle" or "exit STATUS" for each host
#   logs      follow the output until the run ends
#   stop      have the run save its step and exit
#   delete    delete the pod, with all that is on its disks
#
#   --project PROJECT    by default gcloud's own
#   --type TYPE          for create: the accelerator type, such as v5litepod-16
#   --runtime VERSION    for create: see "gcloud compute tpus tpu-vm versions list"
#   --spot               for create: cheaper, and may be preempted
#   --queued             for create and delete: as a queued resource
#   --create-flag FLAG   for create: one more flag for gcloud; may be repeated
#   --setup COMMAND      for install: then run this on every host, for example to mount the data
#   --poll SECONDS       how often to ask whether a queued pod is ready (default: 30)
#   --dry-run            print the commands, and run none
# shellcheck source=lib/pod.sh
source "$(dirname "$0")/lib/pod.sh"

option() { pod_option "$@"; }

parse "$@"
((${#words[@]} == 2)) || fail "give a command and the pod's name. See --help."
name=${words[1]}
need_pod
case ${words[0]} in
  create) need_hardware && pod_create ;;
  start) need_arguments && pod_start ;;
  logs) pod_logs --follow ;;
  install | status | stop | delete) "pod_${words[0]}" ;;
  *) fail "unknown command ${words[0]}. See --help." ;;
esac
