# @package model.path
_target_: modules.driving.heads.path.PathHead
_partial_: true
use_goal: false  # Tell it where the scene ends, which is knowledge of the future.
passes: 3
dropout: 0.1
weight: 100
