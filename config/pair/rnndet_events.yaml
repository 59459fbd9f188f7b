defaults:
  - rvt_events
