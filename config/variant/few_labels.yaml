# @package _global_
# LEOD's splits.
defaults:
  - time_flips

validation:
  val_check_interval: 20000
