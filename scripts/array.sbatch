#!/bin/bash
# One table from a Slurm array. Each task is a worker, and requeues itself before its time limit.
#
#   sbatch scripts/array.sbatch corpus.path=news.jsonl output.dir=out/news
#   sbatch --array=1-32 --partition=gpu scripts/array.sbatch ...
#
# Submit it from a shell in which `wordtable` runs. Options given to sbatch override those below.
# 16 cores feed a GPU 2 million tokens a second: 7 to tokenize, 4 to write, and room for the rest (docs/speed.md).
#
#SBATCH --job-name=wordtable
#SBATCH --array=0-7
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@60
#SBATCH --open-mode=append
#SBATCH --output=wordtable-%A_%a.log

# --signal reaches only what srun starts. Some releases of srun do not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" wordtable "$@"
status=$?

# A cancelled job also stops with 75, and must stay cancelled. After a pre-emption Slurm requeues by itself.
job=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}
if [ "$status" -eq 75 ] && [ "$(squeue --noheader --jobs="$job" --format=%T)" = RUNNING ]; then
    scontrol requeue "$job"
fi
exit "$status"
