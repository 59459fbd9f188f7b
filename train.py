"""Train a model: `python train.py dataset=gen1 model=rvt`. The same as `tapetum train`."""

from commands.cli import launch

if __name__ == "__main__":
    launch("train")
