# @package _global_
training:
  max_steps: 200000
