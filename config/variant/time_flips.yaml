# @package _global_
dataset:
  data_augmentation:
    random: {prob_tflip: 0.5}
    stream: {prob_tflip: 0.5}
