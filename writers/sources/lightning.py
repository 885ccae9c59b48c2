"""The ``metrics.csv`` of Lightning's `CSVLogger`."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import IO

from writers.sources.imported import Place, as_step
from writers.sources.log_file import LogFile

_MAX_HEADER_BYTES = 1 << 22


def _cells(line: bytes) -> list[str]:
    try:
        return next(csv.reader([line.decode("utf-8-sig", "replace")]), [])
    except csv.Error:
        return []


class MetricsTable(LogFile):
    """A column for each name, and a row for each call. Every row repeats the epoch."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        with open(path, "rb") as file:
            names = set(_cells(file.readline(_MAX_HEADER_BYTES)))
        return "step" in names and not names >= {"name", "value"}  # as in `writers export`

    def start(self) -> None:
        super().start()
        self._names: list[str] = []
        self._lines = 0
        self._unreadable: list[int] = []
        self._last_epoch: tuple[int, float] | None = None

    def read(self, file: IO[bytes]) -> int:
        offset, torn = file.tell(), []
        for line in file:
            if not line.endswith(b"\n"):  # its last number may be cut short
                torn = [self._lines + 1]
                break
            offset, self._lines = offset + len(line), self._lines + 1
            if not self._names:
                self._names = _cells(line)
            elif line.strip(b", \r\n") and not self._take(_cells(line)):
                self._unreadable.append(self._lines)
        self.complaint = ""
        if bad := self._unreadable + torn:
            self.complaint = (
                f"{len(bad):,} line(s), the first being line {bad[0]}, are not whole rows with a "
                "step and a line break. They are left out."
            )
        return offset

    def _take(self, cells: list[str]) -> bool:
        values = {}
        for name, cell in zip(self._names, cells, strict=False):
            if cell:
                with suppress(ValueError):
                    values[name] = float(cell)
        step = as_step(values.pop("step", None))
        if step is None or len(cells) != len(self._names):
            return False
        if self._last_epoch == (step, values.get("epoch")):
            del values["epoch"]
        elif "epoch" in values:
            self._last_epoch = step, values["epoch"]
        self.parts[0].add(Place(step, step), values)
        return True
