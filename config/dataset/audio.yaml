# Audio files, WebDataset shards, or both. docs/audio.md has the layouts.
_target_: data.audio.datamodule.AudioDataModule
_incidental_: [trained_on]  # Not part of a run's hash.
name: audio
path: null  # null: datasets/<name>.
more_paths: []
cache_dir: null  # For the shards' indices. null: datasets/cache.
frames: 200  # Of 10 ms, in a training crop.
test_pattern: null  # Files whose relative names match this regular expression are the test split.
val_share: 0.01  # Of the training clips, where there is no val folder.
trained_on: null  # Filled in by checkpoints, so that `evaluate` knows a new folder and scores all of it.

demo:
  clips: {train: 2000, val: 400, test: 400}
  seconds: 0.64
