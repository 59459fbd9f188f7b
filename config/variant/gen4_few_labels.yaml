# @package _global_
dataset:
  sequence_length: 10
