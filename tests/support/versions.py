"""Marks for the tests of what the oldest supported releases can't do. The manual lists it."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def needs(package, release, what):
    is_older = Version(version(package)).release < Version(release).release
    return pytest.mark.skipif(is_older, reason=f"{package} before {release} has no {what}")


needs_a_prompt_wandb = needs("wandb", "0.32", "setting for how often it writes its log")
needs_several_wandb_runs = needs("wandb", "0.19.10", "second run in one process")
needs_dtensor = needs("torch", "2.6", "public FSDP2")
needs_compile = needs("torch", "2.3", "torch.compiler")
