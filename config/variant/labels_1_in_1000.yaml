# @package _global_
dataset: {label_fraction: 0.001}
training: {max_epochs: 1000}
