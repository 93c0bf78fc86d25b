#!/usr/bin/env bash
# Run an fsl-jax command on every worker of a TPU slice, and start it again after a preemption.
#
#   TPU_NAME=my-slice ZONE=us-east5-b ACCELERATOR=v5litepod-32 RUNTIME=v2-alpha-tpuv5-lite SETUP='...' \
#     launch/tpu.sh [--print] train --config=barlow_mini --workdir=gs://BUCKET/run --config.data.path=DIR
#
# SETUP is a shell command that each new worker runs once. It must put fsl-jax, with the tpu and buckets extras, on the
# PATH, and the data at DIR. A missing slice is created as a Spot one, and a preempted one is deleted and created again,
# so the run's folder must be a bucket. The slice is left running at the end. --print shows the commands and runs none.
set -uo pipefail

print=false
if [[ ${1:-} == --print ]]; then print=true; shift; fi
: "${TPU_NAME:?}" "${ZONE:?}" "${ACCELERATOR:?}" "${RUNTIME:?}" "${SETUP:?}" "${1:?needs an fsl-jax command}"

tpu() {
  local command=(gcloud compute tpus tpu-vm "$1" "$TPU_NAME" "--zone=$ZONE" "${@:2}")
  if $print; then
    printf '%q ' "${command[@]}"
    echo
  else
    "${command[@]}"
  fi
}
state() { if ! $print; then tpu describe --format='value(state)' 2>/dev/null; fi; }

job=$(printf '%q ' fsl-jax "$@" --distributed)
for ((attempt = 0; attempt <= ${RESTARTS:-20}; attempt++)); do
  if [[ $(state) == PREEMPTED ]]; then tpu delete --quiet || exit; fi
  if [[ -z $(state) ]] && ! tpu create "--accelerator-type=$ACCELERATOR" "--version=$RUNTIME" --spot; then
    sleep "${PAUSE:-60}" # There may be capacity later.
    continue
  fi
  tpu ssh --worker=all "--command=$SETUP" && tpu ssh --worker=all "--command=$job" && exit 0
  status=$?
  sleep "${PAUSE:-60}" # A preemption takes a moment to show.
  # On a healthy slice the job itself failed, and would fail again. 75 means saved and unfinished.
  if [[ $(state) == READY && $status -ne 75 ]]; then exit "$status"; fi
done
echo "Gave up after $attempt attempts." >&2
exit 1
