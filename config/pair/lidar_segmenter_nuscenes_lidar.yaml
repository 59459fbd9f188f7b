# @package _global_
model:
  size: unet34
