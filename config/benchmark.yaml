# Takes the keys of `train`, and measures that run's parts on this computer.
defaults:
  - train
  - _self_

seconds: 5  # For each measurement, which is repeated three times at least.
json: false  # Print one JSON object and nothing else.
output: null  # A folder for the same as benchmark.json.
