defaults:
  - override hydra/launcher: submitit_slurm  # So that the drill takes hydra.launcher.partition=… and the like.
  - _self_

runs_dir: runs
drill: false  # Submit two small jobs, preempt one of them, and compare their weights.
drill_steps: 200  # Enough for the signal to arrive before the end.
drill_minutes: 60  # Give up after this long, the time in the queue included.
drill_run:
  - dataset=gen1
  - model=rvt
  - demo=true
  - dataset.resolution_hw=[64,64]
  - dataset.preprocessing.min_side=1
  - dataset.preprocessing.min_diagonal=1
  - dataset.demo.recordings={train:4,val:1,test:1}
  - reproduce.deterministic_flag=true
  - logging.train.log_every_n_steps=1
  - hydra.launcher.timeout_min=15
