#!/bin/bash
# One table from `accelerate launch` on several nodes, with a process for each GPU.
#
#   sbatch scripts/multinode.sbatch corpus.path=news.jsonl output.dir=out/news
#   sbatch --nodes=4 --gres=gpu:4 scripts/multinode.sbatch ...
#
# Submit it from a shell in which `wordtable` runs. Options given to sbatch override those below.
# PROCESSES_PER_NODE overrides the number of GPUs, and MASTER_PORT the port on which the launchers meet.
# 16 cores feed a GPU 2 million tokens a second: 7 to tokenize, 4 to write, and room for the rest (docs/speed.md).
#
#SBATCH --job-name=wordtable
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=128
#SBATCH --mem=256G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
#SBATCH --output=wordtable-%j.log

per_node=${PROCESSES_PER_NODE:-${SLURM_GPUS_ON_NODE:?the job has no GPU: ask for some, or set PROCESSES_PER_NODE}}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

processes=$((SLURM_JOB_NUM_NODES * per_node))
several=()
[ "$processes" -eq 1 ] || several=(--multi_gpu)  # accelerate refuses that for one process

# accelerate neither passes SIGUSR1 on nor returns a worker's status, so this script hears of the time limit itself.
# Requeuing sends the workers SIGTERM.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# SLURM_NODEID differs between nodes, so each node's own shell expands it.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    bash -c 'exec accelerate launch --machine_rank="$SLURM_NODEID" "$@"' launch \
    "${several[@]}" --num_machines="$SLURM_JOB_NUM_NODES" --num_processes="$processes" \
    --main_process_ip="$first_node" --main_process_port="${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
    --mixed_precision=no --dynamo_backend=no -m wordtable "$@" &
wait $!  # a trap runs during `wait`, but not during a command in the foreground
