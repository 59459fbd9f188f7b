"""Our training step beside the plain frame-by-frame form: `python -m benchmarks.training_step`.

A step is forward, loss, backward, clipping and AdamW, on the same weights and the same batch.
"""

import argparse
import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.counting import OperatorCount
from benchmarks.measuring import interleaved, machine, peak_bytes, spread
from benchmarks.plain_rvt import plain_loss
from commands.devices import choose_devices, choose_precision, set_up_process
from commands.recipe import build_data, build_model
from core.build import parse
from core.config import Request, compose
from core.settings import Settings
from data.steps import Loading

Step = Callable[[], Tensor]
DTYPES = {"32": torch.float32, "16": torch.float16, "bf16": torch.bfloat16}


def make_steps(overrides: list[str], device: str, precision: str) -> dict[str, Step]:
    values = compose(Request("train", ["model.size=tiny", *overrides])).values
    settings = parse(Settings, values)
    data = build_data(values, Loading(train_batch_size=settings.batch_size.train))
    batch = data.fake_batch()
    # Three boxes in each label frame.
    shifts = torch.tensor([[0, 0, 0, 0, 0], [0.9, 0.3, 0, 0, 0], [0.2, 1.1, 0, 0, 0]])
    batch = batch._replace(boxes=batch.boxes * (1 + shifts))
    batch = type(batch)(*(part.to(device) for part in batch))
    ours: Any = build_model(settings, data.spec).to(device)
    plain = copy.deepcopy(ours.mdl)

    def step_of(model: torch.nn.Module, loss_of: Step) -> Step:
        # Both forms get the fused optimiser, so that the comparison is about the model.
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, weight_decay=0, fused=True)

        def step() -> Tensor:
            with torch.autocast(device, DTYPES[precision], enabled=precision != "32"):
                loss = loss_of()
            loss.backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    return {
        "plain": step_of(plain, lambda: plain_loss(plain, batch)),
        "tapetum": step_of(ours, lambda: ours.training_step(batch)["loss"]),
    }


def count(step: Step) -> OperatorCount:
    with OperatorCount() as counter:
        step()
    return counter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("overrides", nargs="*", help="such as training.precision=32 or batch_size.train=4")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*self.log.*")
    settings = parse(Settings, compose(Request("train", arguments.overrides)).values)
    devices = choose_devices(settings.hardware)
    set_up_process(settings, devices)  # For both forms alike.
    precision = choose_precision(settings.training.precision, devices)
    steps = make_steps(arguments.overrides, devices.kind, precision)
    clips, frames = settings.batch_size.train, settings.dataset["sequence_length"]
    print(f"{clips} clips × {frames} frames, precision {precision}, on {devices.describe()} ({machine()})\n")

    losses = {name: float(step()) for name, step in steps.items()}
    counts = {name: count(step) for name, step in steps.items()}
    peaks = {name: peak_bytes(step, devices.kind) for name, step in steps.items()}
    seconds = interleaved(steps, arguments.rounds, devices.kind)
    print("| Form | First loss | Operator calls | Host reads | Seconds, median (range) | Peak memory, GiB |")
    print("|---|---|---|---|---|---|")
    for name in steps:
        cells = f"{losses[name]:.3f}", counts[name].calls, len(counts[name].host_reads), spread(seconds[name])
        print(f"| {name} | {' | '.join(map(str, cells))} | {peaks[name] / 2**30:.2f} |")
    fewer = counts["plain"].calls / counts["tapetum"].calls
    speed = [plain / ours for plain, ours in zip(seconds["plain"], seconds["tapetum"], strict=True)]
    print(f"\n{fewer:.1f} times fewer calls; {spread(speed)} times the speed")


if __name__ == "__main__":
    main()
