#!/bin/bash
# One run on several Slurm nodes, with one process on each that uses all of its GPUs.
# From the checkout, on a file system that the nodes share:
#
#   sbatch --nodes=2 launch/several_hosts.sbatch --config=configs/clevr_dc.py \
#     --config.data.source=/data/clevr_dc --workdir=runs/clevr_dc
#
# Five minutes before the time limit, SIGTERM makes the run save and stop. Submit it again to resume.
#SBATCH --job-name=medic
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# This script runs on the first node, as does process 0. Set MEDIC_COORDINATOR if the node's first
# address is not on the network that the nodes share.
read -r address _ < <(hostname -I)
export MEDIC_COORDINATOR="${MEDIC_COORDINATOR:-$address:$((20000 + SLURM_JOB_ID % 10000))}"

exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${MEDIC:-.venv/bin/medic}" "$@" --from_slurm
