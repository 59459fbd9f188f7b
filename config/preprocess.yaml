defaults:
  - _self_
  - dataset: gen1
  - inherited: null

source: ???  # A folder of raw recordings.
output: ???
format: rvt
workers: null  # null: one for each core.
