# @package _global_
# LEOD's training on pseudo labels.
model:
  head:
    ignore_bbox_thresh: ${self_training.ignore_below}
training:
  max_steps: ${self_training.max_steps}
  learning_rate: 5e-4
