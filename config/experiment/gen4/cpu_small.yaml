# @package _global_
defaults:
  - /experiment/gen1/cpu_small@_global_
  - _self_

batch_size:
  train: 2
  eval: 2
