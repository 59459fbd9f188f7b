defaults:
  - rvt_pedro
