# @package _global_
# With a few labels in every 1 Mpx recording, LEOD asks more of pedestrians and two-wheelers.
model:
  pseudo_label:
    obj_thresh: [0.6, 0.5]
    cls_thresh: [0.6, 0.5]
self_training:
  ignore_below: [0.7, 0.55]
