# @package _global_
defaults:
  - audio_transformer
  - _self_

model:
  encoder: mamba
