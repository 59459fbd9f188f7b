"""Train a model: `python train.py dataset=gen1 model=rvt`. The same as `tapetum train`."""

try:
    from commands.cli import launch
except ModuleNotFoundError as missing:
    raise SystemExit(f"error: {missing}; run `make install`, then `source .venv/bin/activate`") from None

if __name__ == "__main__":
    launch("train")
