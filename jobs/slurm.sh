#!/bin/bash
# A batchner job as a Slurm array. Scan the inputs once, then submit:
#
#   batchner plan --config nightly.toml
#   sbatch slurm.sh nightly.toml
#
# After a failure or a time limit, submit it again. The array may then have another size, but
# must run from 0 without gaps.
#SBATCH --job-name=batchner
#SBATCH --array=0-15
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -eu

# With exec, Slurm's SIGTERM reaches batchner itself.
exec "${BATCHNER_COMMAND:-batchner}" annotate --config "${1:?Give the TOML file of the job.}" \
    --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
