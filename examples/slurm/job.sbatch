#!/bin/bash
# From this folder: sbatch job.sbatch
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# The signal goes to this shell, so Python takes its place. A requeued job keeps its id.
exec python train.py --output "output/$SLURM_JOB_ID" "$@"
