# @package _global_
# Submits the run or sweep as a job array. Any key of hydra-submitit-launcher can be set, such as
# hydra.launcher.partition=gpu. The ranks follow from these resources, so nothing else states them.
defaults:
  - auto@hardware
  - override /hydra/launcher: submitit_slurm
  - _self_

hydra:
  launcher:
    name: tapetum
    nodes: 1
    gpus_per_node: null  # null: one, if the cluster has any. There is a rank for each.
    cpus_per_task: null  # null: 8 beside a GPU, otherwise the cluster's default.
    timeout_min: 1440  # Two minutes before the limit, a job saves and requeues itself.
    signal_delay_s: 120
    array_parallelism: 8  # Trials that may run at once.
    stderr_to_stdout: true
