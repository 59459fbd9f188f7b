"""How time and memory grow at ten times the size: `python -m benchmarks.scaling`. Each case is a real command."""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.busy_recordings import SECONDS, write_recording
from benchmarks.measuring import machine, tapetum

TINY = ["model.size=tiny", "validation.limit_val_batches=0"]


def show(title: str, sizes: tuple[str, str], costs: list[tuple[float, float]], start_up: float = 0.0) -> None:
    (first, low), (second, high) = ((seconds - start_up, memory) for seconds, memory in costs)
    print(f"| {title} | {sizes[0]} → {sizes[1]} | {first:.2f} → {second:.2f} | {low:.2f} → {high:.2f} |", flush=True)


def main() -> None:
    print(f"{machine()}\n\n| Work | Size | Seconds | Peak memory, GiB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for repeats in (1, 10, 30, 300):
            write_recording(root / f"long{repeats}" / "train", "a", repeats)
        start_up = min(tapetum("preprocess", f"source={root / 'long1'}", f"output={root / name}")[0] for name in "ab")
        costs = [tapetum("preprocess", f"source={root / f'long{n}'}", f"output={root / f'set{n}'}") for n in (30, 300)]
        show("`preprocess`, without start-up", (f"{30 * SECONDS:.0f} s", f"{300 * SECONDS:.0f} s"), costs, start_up)

        tapetum(
            "train",
            *TINY,
            f"dataset.path={root / 'a'}",
            "+experiment/gen1=cpu_small",
            "training.max_steps=1",
            f"run_dir={root / 'run'}",
        )
        predict = ["predict", f"checkpoint={root / 'run/checkpoints/last.ckpt'}", f"output={root / 'boxes'}"]
        (root / "moment.txt").write_text("t x y p\n0 1 1 1\n")
        start_up = tapetum(*predict, f"source={root / 'moment.txt'}")[0]
        costs = [tapetum(*predict, f"source={root / f'long{n}'}") for n in (1, 10)]
        show("`predict`, without start-up", (f"{SECONDS} s", f"{10 * SECONDS:.0f} s"), costs, start_up)

        def benchmark(*words: str) -> tuple[dict, float]:
            memory = tapetum("benchmark", *TINY, "batch_size.train=2", "seconds=1", f"output={root}", *words)[1]
            return json.loads((root / "benchmark.json").read_text()), memory

        costs = []
        for count in (50, 500):
            for index in range(count):
                shutil.copytree(root / "a/train/a", root / f"many{count}/train/{index}")
            facts, memory = benchmark(f"dataset.path={root / f'many{count}'}", "dataset.sequence_length=2")
            costs.append((facts["loader"]["mean_ms"], memory))
        show("1,000 batches from the loader; the whole process", ("50", "500 recordings"), costs)
        for recompute in ("false", "true"):
            words = [f"dataset.path={root / 'a'}", f"model.recompute={recompute}"]
            steps = [benchmark(*words, f"dataset.sequence_length={n}")[0]["training_step"] for n in (5, 50)]
            costs = [(step["median_ms"] / 1e3, step["peak_memory_bytes"] / 2**30) for step in steps]
            show(f"A step of two clips, `recompute={recompute}`; its tensors", ("5", "50 frames"), costs)


if __name__ == "__main__":
    main()
