"""The curves that `show` and `plot` are asked for."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from writers.analysis.read import RecordedRun, read_run
from writers.checks import suggest
from writers.config.parse import ConfigError


@dataclass
class Curves:
    label: str
    run: RecordedRun
    by_name: dict[str, tuple[np.ndarray, np.ndarray]]  # steps and values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument(
        "-m", "--metric", action="append", metavar="GLOB", help="only these names; may be repeated"
    )


def load(paths: Sequence[str], patterns: Sequence[str] | None) -> tuple[list[Curves], list[str]]:
    """Each run's curves, and the names of all of them."""
    runs = [read_run(path) for path in paths]
    labels = [run.path.resolve().name for run in runs]
    if len(set(labels)) < len(labels):
        labels = [os.path.normpath(path) for path in paths]
    loaded = [Curves(printable(label), run, {}) for label, run in zip(labels, runs, strict=True)]
    for curves in loaded:
        for pattern in patterns or ["*"]:
            for name, rows in curves.run.scalars(pattern).groupby("name", observed=True):
                curves.by_name[str(name)] = rows["step"].to_numpy(), rows["value"].to_numpy()
    names = sorted({name for curves in loaded for name in curves.by_name})
    if not names:
        known = sorted({name for run in runs for name in run.scalars()["name"].unique()})
        if not known:
            raise ConfigError(f"no scalar has been recorded in {', '.join(paths)} yet")
        wanted = " or ".join(patterns or ())
        raise ConfigError(printable(f"no metric matches {wanted}. {suggest(wanted, known)}"))
    return loaded, names


def split(steps: np.ndarray, count: int) -> np.ndarray:
    """Where each of at most `count` equal stretches of steps starts."""
    edges = np.linspace(steps[0], steps[-1], count, endpoint=False)
    return np.unique(np.searchsorted(steps, edges))


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name can't drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
