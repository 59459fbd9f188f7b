# Prophesee's 1 Mpx automotive dataset.
defaults:
  - gen1
  - _self_

name: gen4
classes: [pedestrian, two-wheeler, car]  # Preprocessing drops the raw ids from 3 on.
label_names: [pedestrian, two-wheeler, car]
resolution_hw: [720, 1280]
downsample_by_factor_2: true
sequence_length: 5  # Larger frames: fewer steps fit in memory.

data_augmentation:
  tflip_offset: -2

scoring:
  min_side: 20
  min_diagonal: 60

preprocessing:
  min_side: 5
  min_diagonal: 0
  label_period_us: 100000
  label_rates_hz: [30, 60]
  steps_per_period: 2

demo:
  shapes: [person, cyclist, car]
  recordings: {train: 8, val: 2, test: 2}
  seconds: 1.2
