# @package _global_
dataset: {label_fraction: 0.1}
training: {max_epochs: 100}
