# RVT's own name for the model.
defaults:
  - rvt
