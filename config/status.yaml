dir: runs  # A run, a sweep, or a folder of runs.
