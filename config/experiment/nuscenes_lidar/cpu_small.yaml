# @package _global_
defaults:
  - /experiment/semantickitti/cpu_small@_global_
