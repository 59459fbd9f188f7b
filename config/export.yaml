# The settings come from the checkpoint. The model's file has the keys under `export`.
defaults:
  - train
  - _self_

output: ???  # The file to write, such as model.onnx.
