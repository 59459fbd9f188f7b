# @package model.features
_target_: modules.driving.heads.features.FeatureHead
_partial_: true
decay: 0.998  # Of the encoders' moving average.
near_m: 2
weight: 1
