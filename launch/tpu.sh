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

# Only NOT_FOUND means that there is no slice. An expired login or a network fault leaves its state unknown.
state() {
  local answer errors
  if $print; then echo MISSING; return; fi
  errors=$(mktemp)
  if answer=$(tpu describe --format='value(state)' 2>"$errors"); then
    echo "$answer"
  elif grep -q NOT_FOUND "$errors"; then
    echo MISSING
  else
    cat "$errors" >&2
    echo UNKNOWN
  fi
  rm "$errors"
}

# A worker remembers which SETUP it has run.
marker=.fsl-jax-setup-$(cksum <<<"$SETUP" | cut -d ' ' -f 1)
setup="test -e $marker || { bash -c $(printf '%q' "$SETUP") && touch $marker; }"
# Each worker prints its status, because gcloud does not promise to pass one on.
job="$(printf '%q ' fsl-jax "$@" --distributed); status=\$?; echo \"fsl-jax status \$status\"; exit \$status"
output=$(mktemp)
trap 'rm "$output"' EXIT

for ((attempt = 0; attempt <= ${RESTARTS:-20}; attempt++)); do
  found=$(state)
  if [[ $found == PREEMPTED ]]; then tpu delete --quiet || exit; fi
  if [[ $found == PREEMPTED || $found == MISSING ]]; then
    tpu create "--accelerator-type=$ACCELERATOR" "--version=$RUNTIME" --spot && found=READY
  fi
  if [[ $found != READY ]]; then
    sleep "${PAUSE:-60}" # There may be capacity, or an answer, later.
    continue
  fi
  : >"$output"
  tpu ssh --worker=all "--command=$setup" && tpu ssh --worker=all "--command=$job" | tee "$output"
  status=$?
  if [[ $status -eq 0 ]] && ! grep -q '^fsl-jax status [1-9]' "$output"; then exit 0; fi
  sleep "${PAUSE:-60}" # A preemption takes a moment to show.
  # On a healthy slice the job itself failed, and would fail again. 75 means saved and unfinished.
  if [[ $(state) == READY ]] && ! grep -q '^fsl-jax status 75' "$output"; then exit $((status ? status : 1)); fi
done
echo "Gave up after $attempt attempts." >&2
exit 1
