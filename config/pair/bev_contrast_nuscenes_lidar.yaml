# @package _global_
model:
  size: unet34
batch_size:
  train: 24
