defaults:
  - rvt_gen4
