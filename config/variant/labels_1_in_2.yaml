# @package _global_
dataset: {label_fraction: 0.5}
training: {max_epochs: 50}
