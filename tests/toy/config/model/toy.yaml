# @package _global_
model:
  _target_: tests.toy.recipe.LineFit
  dropout: 0.1
  norm: true

model_name: line
monitor: {metric: val/error, mode: min}

training:
  max_steps: 12
  learning_rate: 0.05
  precision: 32
logging:
  train: {log_every_n_steps: 1}
