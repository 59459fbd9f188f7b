# @package _global_
defaults:
  - /experiment/gen1/cpu_small@_global_
  - _self_

dataset:
  sequence_length: 1
batch_size:
  train: 4
