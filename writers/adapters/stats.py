"""The last value of each name, by epoch and mode."""

import json
import re
from collections import defaultdict
from pathlib import Path

from writers.events.entries import Number, read
from writers.events.media.text import read_cell
from writers.files import replacing, writable_folder


class Stats:
    def __init__(self) -> None:
        self._values: dict[int, dict[str, dict[str, Number]]] = {}

    def add(self, epoch: int, mode: str, name: str, value: Number) -> None:
        self._values.setdefault(int(epoch), {}).setdefault(mode, {})[name] = value

    def read(self) -> dict[int, dict[str, dict[str, float]]]:
        return {
            epoch: {mode: {k: read(v) for k, v in values.items()} for mode, values in modes.items()}
            for epoch, modes in self._values.items()
        }

    def dump(self, path: Path) -> None:
        strict = {
            epoch: {
                mode: {k: read_cell(v) for k, v in each.items()} for mode, each in modes.items()
            }
            for epoch, modes in self._values.items()
        }
        with replacing(writable_folder(path.parent) / path.name, "w") as file:
            json.dump(strict, file, indent=2)

    def plot(self, folder: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        lines: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        for epoch, modes in sorted(self.read().items()):
            for mode, values in modes.items():
                for name, value in values.items():
                    lines[name][mode][epoch] = value
        taken: set[str] = set()
        for name, by_mode in lines.items():
            figure = Figure((6, 4), layout="constrained")
            chart = figure.add_subplot(xlabel="epoch")
            chart.set_title(name, parse_math=False)
            chart.xaxis.set_major_locator(MaxNLocator(integer=True))
            for mode, points in by_mode.items():
                chart.plot(
                    list(points), list(points.values()), marker=".", label=mode.replace("$", r"\$")
                )
            chart.legend()
            stem = re.sub(r"[^\w-]", "_", name)[:60]
            while stem.lower() in taken:
                stem += "_"
            taken.add(stem.lower())
            figure.savefig(writable_folder(folder) / f"{stem}.png")
