# @package _global_
model:
  _target_: modules.events.detection.EventDetection
  size: base  # tiny, small or base.
  backbone:
    partition_split_32: 1  # Attention groups along each side of the coarsest map. null: one for 320 pixels.
  postprocess:
    confidence_threshold: 0.1  # Published results use 0.001, which is slower.
    nms_threshold: 0.45
  recompute: false  # Keep few activations and compute them again in backward: far less memory, more time.
  classes_from: null  # With weight=: start a class from one of another name, as in {person: pedestrian}.

predict:
  _target_: modules.events.prediction.Predictor
  video: true
  ground_truth: true  # Draw the labels that lie with a recording,
  labels_path: null  # or those in this file or folder.
  sensor_hw: null  # Of recordings that do not state it.
  engine: torch  # onnx: quicker on a CPU, after some seconds to set it up.
export:
  _target_: modules.events.export.Exporter
  check_steps: 40

model_name: rvt-${model.size}
monitor: {metric: val/AP, mode: max}
evaluate_with: [model.postprocess.confidence_threshold=0.001]
callbacks:
  pictures:
    _target_: callbacks.pictures.Pictures

training:
  max_steps: 400000
  learning_rate: 2e-4
  gradient_clip_val: 1.0
  gradient_clip_algorithm: value
  lr_scheduler:
    kind: linear
    pct_start: 0.005
    div_factor: 20
    final_div_factor: 10000
