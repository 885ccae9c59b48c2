"""`read_run`."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from writers.events.cut import Cut
from writers.events.names import NAMES, matches
from writers.files import PathLike
from writers.record import layout, metrics_file
from writers.record.replay import Replay

if TYPE_CHECKING:
    import pandas as pd


def read_run(path: PathLike) -> "RecordedRun":
    """Open a run's folder: finished, live or killed, or one with detectron2's ``metrics.json``."""
    return RecordedRun(Path(path).expanduser())


class RecordedRun:
    """Each call reads the folder anew. Damage is left out, with a warning."""

    def __init__(self, path: Path) -> None:
        is_inside = path.is_file() or (path / "manifest.json").exists()
        self.path = path.parent if is_inside else path
        self._metrics = path if path.is_file() else self.path / "metrics.json"
        layout.check_manifest(self.path)
        if not layout.record_folder(self.path).is_dir() and not self._metrics.is_file():
            raise layout.RecordError(f"{path} is not a run: it has no record/ and no metrics.json")

    def scalars(self, pattern: str = "*", superseded: bool = False) -> "pd.DataFrame":
        """``name, step, value, wall_time, attempt`` of the names that match a glob, in step order.

        `superseded` adds the values that a resume replaced.
        """
        import pandas as pd

        wanted = np.empty(0, bool)
        parts = [(np.empty(0, np.int32), np.empty(0, int), np.empty(0), np.empty(0), 0)]
        for number, cut in self._cuts(superseded):
            columns = cut.columns()
            if len(wanted) < len(NAMES):
                new = [matches(name, pattern) for name in NAMES[len(wanted) :]]
                wanted = np.concatenate([wanted, new])
            if (rows := np.flatnonzero(wanted[columns.ids])).size:
                found = (columns.ids, columns.steps, columns.values, columns.times)
                parts.append((*(column[rows] for column in found), number))  # type: ignore[arg-type]
        *fields, numbers = zip(*parts, strict=True)
        ids, steps, values, times = map(np.concatenate, fields)
        order = np.argsort(steps, kind="stable")
        keys = sorted(np.unique(ids).tolist(), key=NAMES.__getitem__)
        codes = np.zeros(len(NAMES), np.int32)
        codes[keys] = np.arange(len(keys))
        categories = pd.Index([NAMES[key] for key in keys])
        table = {
            "name": pd.Categorical.from_codes(codes[ids[order]], categories),
            "step": steps[order],
            "value": values[order],
            "wall_time": times[order],
            "attempt": np.repeat(numbers, [len(part) for part in fields[0]])[order],
        }
        return pd.DataFrame(table, copy=False)

    def media(self) -> "pd.DataFrame":
        """``name, step, kind, path`` of each media file whose checksum is right, in step order."""
        import pandas as pd

        rows = [
            (event.name, event.step, event.kind, str(event.content.path))  # type: ignore[attr-defined]
            for _, cut in self._cuts(False)
            for event in cut.media
            if event.content.encoded()
        ]
        rows.sort(key=lambda row: row[1])
        return pd.DataFrame(rows, columns=["name", "step", "kind", "path"])

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.path / "config.yaml"
        try:
            config = yaml.load(path.read_bytes(), _Loader) if path.is_file() else None
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())
            raise layout.RecordError(f"{path} is not valid YAML: {cause}") from None
        return config if isinstance(config, dict) else {}

    def _replay(self) -> Replay:
        replay = Replay(self.path)
        if not replay.attempts and self._metrics.is_file():
            replay.attempts = metrics_file.read_attempts(self._metrics)
        return replay

    def _cuts(self, superseded: bool) -> Iterator[tuple[int, Cut]]:
        replay = self._replay()
        everything = ((attempt, attempt.read(lambda _: None)) for attempt in replay.attempts)
        for attempt, cuts in everything if superseded else replay.standing():
            for cut in cuts:
                yield attempt.number, cut


class _Loader(yaml.SafeLoader):
    """A LazyConfig's dump names Python objects. They are read as text, and never made."""


def _as_text(loader: _Loader, name: str, node: Any) -> Any:
    return loader.construct_sequence(node, deep=True) if name == "tuple" else name


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _as_text)
