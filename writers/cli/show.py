"""`writers show`."""

import argparse
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from writers.cli import curves
from writers.cli.curves import Curves, printable
from writers.config.forms import users_part
from writers.events.names import flatten

if TYPE_CHECKING:
    from rich.table import Table

HELP = "print the last value, the best and the trend of each metric"
add_arguments = curves.add_arguments

_MAX_CONFIG_KEYS = 40
_BARS = "▁▂▃▄▅▆▇█"
_PLAIN_MARKS = str.maketrans(f"{_BARS}↓↑", "_.-:=+*#v^")
_LOWER_IS_BETTER = re.compile(r"loss|error|time|false |perplex|\b(err|ppl|mse|mae|rmse|wer|fid)\b")
_HAS_NO_BEST = re.compile(r"(^|/)(lr|eta_seconds|epoch)$|^(system|norm)/")


def run(args: argparse.Namespace) -> None:
    from rich.console import Console

    loaded, names = curves.load(args.runs, args.metric)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a file or a pipe has no edge to wrap at
    marks = _PLAIN_MARKS if console.options.ascii_only else {}
    console.print(_metrics(loaded, names, 16 if len(loaded) == 1 else 8, marks))
    if len(loaded) > 1:
        console.print()
        console.print(_differences(loaded))
    elif config := flatten(users_part(loaded[0].run.config), "."):
        console.print()
        console.print(_config(config))


def _table() -> "Table":
    from rich import box
    from rich.table import Table

    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _metrics(
    loaded: list[Curves], names: list[str], trend_width: int, marks: dict[int, int]
) -> "Table":
    table = _table()
    table.add_column("\nmetric", overflow="fold")
    for each in loaded:
        last_step = max((steps[-1] for steps, _ in each.by_name.values()), default=0)
        table.add_column(f"{each.label}\nlast", justify="right", overflow="fold")
        table.add_column(f"to step {last_step}\nbest (step)", justify="right", overflow="fold")
        table.add_column("\ntrend", style="cyan", no_wrap=True)
    for name in names:
        cells = [printable(name)]
        for each in loaded:
            if name in each.by_name:
                steps, values = each.by_name[name]
                cells += [f"{values[-1]:.5g}", _best(name, steps, values).translate(marks)]
                cells.append(_trend(steps, values, trend_width).translate(marks))
            else:
                cells += ["-", "", ""]
        table.add_row(*cells)
    return table


def _best(name: str, steps: np.ndarray, values: np.ndarray) -> str:
    finite = np.isfinite(values)
    if _HAS_NO_BEST.search(name) or not finite.any():
        return ""
    lowest = _LOWER_IS_BETTER.search(name.lower().replace("_", " "))
    place = values[finite].argmin() if lowest else values[finite].argmax()
    return f"{'↓' if lowest else '↑'} {values[finite][place]:.5g} ({steps[finite][place]})"


def _trend(steps: np.ndarray, values: np.ndarray, width: int) -> str:
    """The mean of each stretch as a bar, and ``!`` where a value isn't finite."""
    starts = curves.split(steps, width) if len(steps) > width else np.arange(len(steps))
    with np.errstate(all="ignore"):
        means = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
        finite = means[np.isfinite(means)]
        low, span = (finite.min(), np.ptp(finite)) if finite.size else (0, 0)
        levels = (means - low) / (span if span > 1e-9 * abs(low) else np.inf)
    return "".join(_BARS[round(level * 7)] if np.isfinite(level) else "!" for level in levels)


def _config(config: dict[str, Any]) -> "Table | str":
    if len(config) > _MAX_CONFIG_KEYS:
        return f"Its config has {len(config):,} keys. Give two runs to see those that differ."
    table = _table()
    for header in ("config", "value"):
        table.add_column(header, overflow="fold")
    for key, value in config.items():
        table.add_row(printable(key), printable(str(value)))
    return table


def _differences(loaded: list[Curves]) -> "Table | str":
    configs = [flatten(each.run.config, ".") for each in loaded]
    gaps = ["-" if users_part(each.run.config) else "unknown" for each in loaded]
    table = _table()
    for header in ("config", *(each.label for each in loaded)):
        table.add_column(header, overflow="fold")
    for key in sorted(set().union(*configs) - {"OUTPUT_DIR"}):
        values = [str(config.get(key, gap)) for config, gap in zip(configs, gaps, strict=True)]
        is_ours = key.startswith(("WRITERS.", "WANDB."))
        if len(set(values) - ({"unknown"} if is_ours else set())) > 1:
            table.add_row(*map(printable, [key, *values]))
    if table.row_count:
        return table
    return "The configs are unknown." if "unknown" in gaps else "The configs are the same."
