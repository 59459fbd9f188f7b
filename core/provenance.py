"""What a run was made with: command line, versions and git state."""

import platform
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from core.config import Request

SOURCE_ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("tapetum", "torch", "torchvision", "pytorch-lightning", "torchmetrics", "hydra-core", "numpy", "h5py")


def git(*arguments: str) -> str | None:
    """Ask the checkout that this code runs from. None if it is not one, or git is missing."""
    if not (SOURCE_ROOT / ".git").exists():
        return None
    try:
        command = ["git", "-C", str(SOURCE_ROOT), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=30).stdout.decode(
            errors="surrogateescape"
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def command_line(request: Request) -> str:
    folders = [word for folder in request.config_dirs for word in ("--config-dir", folder)]
    return shlex.join(["tapetum", request.command, *folders, *request.overrides])


def describe_start(request: Request) -> dict[str, Any]:
    commit = git("rev-parse", "HEAD")
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command_line(request),
        "folder": str(Path.cwd()),
        "versions": {"python": platform.python_version(), **{package: _version(package) for package in PACKAGES}},
        "platform": sys.platform,
        "git": commit and {"commit": commit.strip(), "changed": (git("status", "--porcelain") or "").splitlines()},
    }
