#!/usr/bin/env bash
# One Skerry command on a Ray cluster that lasts as long as the Slurm job. With an environment that has
# Skerry active, and with the environment and --out on a shared file system:
#
#   sbatch deploy/slurm.sbatch campaign configs/paper.toml --out "$HOME/runs/paper"
#
# Two minutes before the time limit Skerry gets SIGTERM and saves. Submit the same command again to resume.
#
#SBATCH --job-name=skerry
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --no-kill
set -euo pipefail

# The token goes to the nodes in the environment, so it is in no file and on no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID

# This script runs on the first node, which is the head. Slurm stops Ray when the script exits.
head=$SLURMD_NODENAME
address=$head:6379
ray start --head --port=6379 --include-dashboard=false --num-cpus=$((SLURM_CPUS_ON_NODE - 1))

# One step for each node, so that the loss of one does not terminate the others.
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    if [[ $node != "$head" ]]; then
        srun --nodes=1 --ntasks=1 --nodelist="$node" --cpu-bind=none ray start --address="$address" --block &
    fi
done

# The pool starts workers on the nodes as they join. `exec` lets Slurm's SIGTERM reach Skerry itself.
exec skerry "$@" --address "$address"
