# The settings come from the checkpoint. The model's file has those under `model.pseudo_label` and `pseudo_label`.
defaults:
  - train
  - _self_

output: null  # A folder for the new dataset. null: only report on the pseudo labels at dataset.path.
save_dir: null  # LEOD's spelling: the output's train folder.
use_gt: true  # Frames with labels keep them. false: they are predicted like the others.
tta: {enable: true, hflip: true, tflip: true}  # Also look at each recording mirrored, and backwards.
