"""`read_run`."""

from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from writers.analysis.attempts import ATTEMPT_COLUMNS, describe_attempts, with_hparams
from writers.events.names import matches
from writers.events.scalars import join
from writers.files import PathLike
from writers.record import layout
from writers.run.folder import saved_config
from writers.sources import Source, metrics_file, open_source

if TYPE_CHECKING:
    import pandas as pd


def read_run(path: PathLike) -> "RecordedRun":
    """Open a run's folder: finished, live or killed, or one with detectron2's ``metrics.json``.

    Its `scalars` and `media` are DataFrames::

        >>> read_run("output/run").scalars("val/*")
                   name  step  value  wall_time  attempt
        0  val/accuracy    99  0.942  1.766e+09        0
        1  val/accuracy   199  0.975  1.766e+09        1
    """
    return RecordedRun(Path(path).expanduser())


class RecordedRun:
    """Each call reads the folder anew. Damage is left out, with a warning."""

    def __init__(self, path: Path) -> None:
        is_inside = path.is_file() or (path / "manifest.json").exists()
        self.path = path.parent if is_inside else path
        self._metrics = path if path.is_file() else metrics_file.in_folder(self.path)
        layout.refuse_newer(self.path)
        if not layout.record_folder(self.path).is_dir() and not self._metrics.is_file():
            raise layout.RecordError(f"{path} is not a run: it has no record/ and no metrics.json")

    def scalars(self, pattern: str = "*", superseded: bool = False) -> "pd.DataFrame":
        """``name, step, value, wall_time, attempt`` of the names that match a glob, in step order.

        `superseded` adds the values that a resume replaced.
        """
        import pandas as pd

        found = source_of(self).scalars(cache(partial(matches, pattern=pattern)), superseded)
        attempts = np.repeat(
            np.array([number for number, _ in found], int), [part.size for _, part in found]
        )
        scalars = join([part for _, part in found]).compact()
        del found
        order = np.argsort(scalars.steps, kind="stable")
        names = [series.name for series in scalars.series]
        codes = np.argsort(sorted(range(len(names)), key=names.__getitem__)).astype(np.int32)
        table = {
            "name": pd.Categorical.from_codes(codes[scalars.ids[order]], pd.Index(sorted(names))),
            "step": scalars.steps[order],
            "value": scalars.values[order],
            "wall_time": scalars.times[order],
            "attempt": attempts[order],
        }
        return pd.DataFrame(table, copy=False)

    def media(self) -> "pd.DataFrame":
        """``name, step, kind, path`` of each media event whose checksum is right, in step order.

        Small events share a file in the record, so this unpacks them into ``record/cache``.
        """
        import pandas as pd

        unpacked = layout.cache_folder(self.path)
        rows = [
            (event.name, event.step, event.kind, str(event.content.as_file(event.data, unpacked)))  # type: ignore[attr-defined]
            for _, chunk in source_of(self).standing()
            for event in chunk.media
            if event.content.encoded()
        ]
        rows.sort(key=lambda row: row[1])
        return pd.DataFrame(rows, columns=["name", "step", "kind", "path"])

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config that the run was given, with whatever `put_hparams` has added.

        For a folder that this library doesn't own, it is that folder's ``config.yaml``.
        """
        return with_hparams(read_config(saved_config(self.path)), self.path)

    @property
    def status(self) -> str:
        """How its last attempt stands.

        One of ``running``, ``finished``, ``failed``, ``stopped`` (by a signal), ``killed``, and
        ``unknown`` for a run that doesn't say.
        """
        return next((row["status"] for row in reversed(describe_attempts(self.path))), "unknown")

    @property
    def attempts(self) -> "pd.DataFrame":
        """A row for each start of the run: what made it, and how it ended::

            >>> read_run("output/run").attempts[["attempt", "start_iter", "status"]]
               attempt  start_iter    status
            0        0           0    killed
            1        1         200  finished

        The other columns are ``command``, ``folder``, ``commit``, ``dirty``, ``host``,
        ``versions``, ``started``, ``ended``, ``signal``, ``traceback``, ``config`` and ``parent``.
        """
        import pandas as pd

        return pd.DataFrame(describe_attempts(self.path), columns=ATTEMPT_COLUMNS)


def source_of(run: RecordedRun) -> Source:
    return open_source(run.path, metrics_file_of(run))


def metrics_file_of(run: RecordedRun) -> Path:
    return run._metrics  # noqa: SLF001


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.load(path.read_bytes(), _Loader) if path.is_file() else None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise layout.RecordError(f"{path} is not valid YAML: {cause}") from None
    return config if isinstance(config, dict) else {}


class _Loader(yaml.SafeLoader):
    """A LazyConfig's dump names Python objects. They are read as text, and never made."""


def _as_text(loader: _Loader, name: str, node: Any) -> Any:
    return loader.construct_sequence(node, deep=True) if name == "tuple" else name


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _as_text)
