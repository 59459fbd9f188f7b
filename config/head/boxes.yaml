# @package model.boxes
_target_: modules.driving.heads.boxes.BoxHead
_partial_: true
weight: 5
min_score: 0.3  # Of the boxes that are drawn and exported.
