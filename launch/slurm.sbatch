#!/usr/bin/env bash
# Run an fsl-jax command on a Slurm cluster, with one task for each GPU.
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 launch/slurm.sbatch train --config=barlow_mini --workdir=DIR
#
# Keep the two per-node numbers equal. Do not use --gpus-per-task: every task must see all of its node's GPUs, from
# which JAX takes the one numbered SLURM_LOCALID. DIR must be on storage that all nodes share.
# JAX finds the tasks by itself, and its coordinator then listens on every interface of the first node.
# To choose the one address that it listens on, export COORDINATOR=HOST:PORT.
# `bash launch/slurm.sbatch --print ...` shows the command and runs nothing.
#
#SBATCH --job-name=fsl-jax
#SBATCH --requeue
#SBATCH --open-mode=append
# The tasks get TERM two minutes before the time limit, and save.
#SBATCH --signal=TERM@120
set -uo pipefail

print=false
if [[ ${1:-} == --print ]]; then print=true; shift; fi
if [[ $# -eq 0 ]]; then
  echo "Usage: sbatch [SLURM OPTIONS] slurm.sbatch COMMAND [FLAGS...]" >&2
  exit 2
fi
if [[ -n ${COORDINATOR:-} ]]; then
  # shellcheck disable=SC2016 # Each task expands its own variables.
  command=(srun bash -c 'JAX_LOCAL_DEVICE_IDS=$SLURM_LOCALID exec fsl-jax "$@" --coordinator="$COORDINATOR" \
    --processes="$SLURM_NTASKS" --process-id="$SLURM_PROCID"' fsl-jax "$@")
else
  command=(srun fsl-jax "$@" --distributed)
fi
if $print; then
  printf '%q ' "${command[@]}"
  echo
  exit 0
fi

"${command[@]}"
status=$?
# 75 means saved and unfinished. Slurm requeues a preempted job by itself, but not one that ran out of time.
if [[ $status -eq 75 ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
