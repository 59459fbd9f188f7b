# The keys of `train` apply to every round. `later.KEY=…` applies from round 1 on, and `round2.KEY=…` to that round.
defaults:
  - train
  - _self_

rounds: 1  # Of labelling and training again, after round 0 on the real labels.
from_teacher: false  # Start each round from the last one's weights, instead of afresh.
use_gt: true  # These two are those of `pseudo-label`.
tta: {enable: true, hflip: true, tflip: true}
