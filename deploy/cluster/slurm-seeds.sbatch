#!/usr/bin/env bash
# A run for each seed, which goes on from its checkpoint whenever its job is requeued:
#   sbatch slurm-seeds.sbatch task=walker-walk
# Each starts a private Ray, with its own ports, token and folder, on the CPUs that Slurm gave it,
# so any number can share a node. Activate the environment with planfleet first.
#SBATCH --job-name=planfleet
#SBATCH --array=1-5
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
unset RAY_ADDRESS

seed=$SLURM_ARRAY_TASK_ID
planfleet train "$@" seed="$seed" run_dir="runs/$SLURM_JOB_NAME-$SLURM_ARRAY_JOB_ID/seed-$seed" \
  resume=auto &
driver=$!
# Shortly before the time limit: save, and queue up again. A bare job id may mean the whole array.
trap 'kill -TERM "$driver"; wait "$driver" || scontrol requeue "${SLURM_ARRAY_JOB_ID}_$seed"; exit' USR1
wait "$driver"
