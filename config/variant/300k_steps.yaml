# @package _global_
training:
  max_steps: 300000
