"""Networks from timm, built without a download, and their published weights."""

from typing import Any

import timm
from torch import nn

from core.console import say
from core.errors import UserError, first_line, suggest


def create(name: str, key: str, **options: Any) -> nn.Module:
    # Not `hf-hub:` or `local-dir:` names, which would let a checkpoint's settings fetch something.
    if ":" in name or not timm.is_model(name):
        raise UserError(f"{key}={name}: timm has no such model; {suggest(name, timm.list_models(), most=3)}")
    try:
        return timm.create_model(name, pretrained=False, **options)
    except (RuntimeError, AssertionError, ValueError, IndexError) as error:
        raise UserError(f"{key}={name}: cannot be built ({first_line(error)}); choose another") from error


def has_published_weights(name: str) -> bool:
    settings = timm.get_pretrained_cfg(name)
    return bool(settings and settings.has_weights)


def published_weights(name: str, **options: Any) -> dict[str, Any]:
    say(f"Weights   {name}, from the Hugging Face Hub or its cache")
    try:
        return timm.create_model(name, pretrained=True, **options).state_dict()
    except Exception as error:  # The Hub's client raises its own errors, and those of its HTTP library.
        raise UserError(
            f"the published weights of {name} cannot be fetched ({first_line(error)}); "
            "run once with a network, give weight=FILE, or add model.pretrained=false"
        ) from error
