# Prophesee's Gen1 automotive dataset. The other event datasets start from this file.
_target_: data.events.datamodule.EventDataModule
name: gen1
path: null  # null: datasets/<name>.
layout:
  _target_: data.events.rvt_layout.RvtLayout
classes: [car, pedestrian]  # From id 0.
resolution_hw: [240, 304]  # The sensor's.
downsample_by_factor_2: false
ev_repr_name: stacked_histogram_dt=50_nbins=10
sequence_length: 21
only_load_end_labels: false  # Random clips keep only their last label.

train:
  sampling: mixed  # random, stream or mixed.
  random: {weighted_sampling: false}
  mixed: {w_stream: 1, w_random: 1}
eval:
  sampling: stream  # Published scores use stream; random scores each label from a clip of its own.

data_augmentation:
  random:
    prob_hflip: 0.5
    rotate: {prob: 0, min_angle_deg: 2, max_angle_deg: 6}
    zoom:
      prob: 0.8
      zoom_in: {weight: 8, factor: {min: 1, max: 1.5}}
      zoom_out: {weight: 2, factor: {min: 1, max: 1.2}}
  stream:
    prob_hflip: 0.5
    rotate: {prob: 0, min_angle_deg: 2, max_angle_deg: 6}
    zoom:
      prob: 0.5
      zoom_out: {weight: 1, factor: {min: 1, max: 1.2}}

scoring:  # Smaller boxes (in sensor pixels) and earlier frames are not scored.
  min_side: 10
  min_diagonal: 30
  skip_us: 500000
  short_names: {pedestrian: ped, two-wheeler: cyc}  # In metric names, as in LEOD: AP_ped.

preprocessing:
  min_side: 10
  min_diagonal: 30
  apply_faulty_bbox_filter: true  # Drop training boxes wider than 90 % of the frame.
  label_period_us: 250000  # Labels on this grid become label frames.
  label_rates_hz: []  # Raw label rates to accept and thin to that period. Empty: the period is exact.
  steps_per_period: 5  # 50 ms steps. RVT's script has 2, which skips 60 % of the events.
  count_cutoff: 10  # For histograms.
  fastmode: true  # Counts wrap at 256 before the cutoff, as in the published data.

demo:
  _target_: data.events.demo.SequenceDemo
  shapes: [car, person]
  recordings: {train: 24, val: 4, test: 4}
  seconds: 2.5
