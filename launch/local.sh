#!/usr/bin/env bash
# Run one fsl-jax command as N processes on this machine, joined over loopback.
#
#   launch/local.sh [--print] N train --config=quickstart --workdir=runs/two
#
# With GPUs, process i gets GPU i. PORT sets the coordinator's port. --print shows the commands and runs none.
set -euo pipefail

print=false
if [[ ${1:-} == --print ]]; then print=true; shift; fi
if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "Usage: $0 [--print] N COMMAND [FLAGS...]" >&2
  exit 2
fi
count=$1
shift
port=${PORT:-$((20000 + $$ % 10000))}

pids=()
# Jobs in the background ignore Ctrl-C, so it is passed on as TERM, on which they save and exit.
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((id = 0; id < count; id++)); do
  command=(env "JAX_LOCAL_DEVICE_IDS=$id" fsl-jax "$@" "--coordinator=127.0.0.1:$port" "--processes=$count" "--process-id=$id")
  if $print; then
    printf '%q ' "${command[@]}"
    echo
  else
    "${command[@]}" &
    pids+=($!)
  fi
done

status=0
for pid in "${pids[@]}"; do
  # A trapped signal ends `wait` early; the second one collects the process's own status.
  wait "$pid" || wait "$pid" || status=$?
done
exit "$status"
