# @package _global_
dataset: {label_fraction: 0.01}
training: {max_epochs: 500}
