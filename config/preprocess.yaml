defaults:
  - _self_
  - dataset: gen1

source: ???  # Raw recordings, in train/, val/ and test/.
output: ???
format: rvt
workers: null  # null: one for each core.
