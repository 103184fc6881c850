# @package _global_
# layer_sweep as a Slurm array with a job for each table. It needs the submitit extra.
#   wordtable +experiment=layer_sweep_slurm corpus.path=news.jsonl hydra.launcher.partition=gpu

defaults:
  - layer_sweep
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    gres: gpu:1
    cpus_per_task: 16
    mem_gb: 32
    timeout_min: 240
    max_num_timeout: 20  # a job that reaches its time limit is requeued so often, and goes on from its shards
