"""The weights and input from which the original RVT computed `model_tiny_gen1.npz`."""

import math
import zlib

import numpy as np
import torch

from tests.support import reference_json

SEED = 1


def shapes(variant):
    table = reference_json("state_dict_shapes.json")
    column = table["variants"].index(variant)
    return {key: row[column] for key, row in table["shapes"].items() if row[column] is not None}


def _weight(key, shape):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u = np.random.RandomState((zlib.crc32(key.encode()) + SEED) % 2**32).uniform(-1, 1, shape)
    scores = ".obj_preds." in key or ".cls_preds." in key
    if len(shape) >= 2:
        gain = 1 if ".backbone." in key and ".lstm." not in key else 6 if scores else 1.7
        value = gain * math.sqrt(3 / math.prod(shape[1:])) * u
    elif key.endswith("gamma"):
        value = 0.5 + 0.25 * u
    elif key.endswith(("weight", "running_var")):
        value = 1 + 0.25 * u
    else:
        value = (np.array([0.5, 0.5, 1.7, 1.7]) if ".reg_preds." in key else -1 if scores else 0) + 0.1 * u
    return torch.from_numpy(value.astype(np.float32))


def weights(variant="tiny_gen1"):
    return {key: _weight(key, shape) for key, shape in shapes(variant).items()}


def clip():
    """(3 steps, 2 samples, 20, 240, 304)"""
    b, _, y, x = np.ogrid[:2, :1, :240, :304]
    steps = []
    for t in range(3):
        u = np.random.RandomState(SEED + 1000 + t).random_sample((2, 20, 240, 304))
        density = np.where(((x + 8 * t + 24 * b) // 32 + y // 24) % 3 == 0, 0.3, 0.02)
        steps.append(np.where(u < density, 1 + np.floor(10 * u / density), 0).astype(np.uint8))
    return torch.from_numpy(np.stack(steps))
