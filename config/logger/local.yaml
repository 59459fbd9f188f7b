tensorboard: true  # metrics.jsonl is always written.
wandb: false
