"""mmengine's ``vis_data/scalars.json``, and the ``config.py`` beside it."""

import ast
from pathlib import Path
from typing import Any

from writers.notices import describe, logger
from writers.sources.imported import Place, as_step
from writers.sources.metrics_file import JsonLines, numbers_of


class ScalarsFile(JsonLines):
    """A row of training has ``iter``. That of an evaluation has only a step, which may be an epoch.

    An evaluation has its own ``time`` and ``loss``, which get ``val/`` before them.
    """

    step_key = "step"

    def start(self) -> None:
        super().start()
        self.config = _read_config(self.path.with_name("config.py"))
        self._trained: set[str] = set()
        self._iteration: int | None = None
        self._epoch: int | None = None

    def take(self, step: int, row: dict[str, Any]) -> None:
        values, part = numbers_of(row, "step", "iter"), self.parts[0]
        if "iter" in row or "lr" in row:
            self._trained.update(values)
            self._iteration, self._epoch = step, as_step(row.get("epoch"))
            part.add(Place(step, step), values)
            return
        values = {f"val/{k}" if k in self._trained else k: value for k, value in values.items()}
        last = self._iteration
        if last is None or step == last or (step > last and step != self._epoch):
            part.add(Place(step, step), values)
            return
        for name in values:
            part.define(name, axis="epoch")
        part.add(Place(step, last), values, step)


def _read_config(path: Path) -> dict[str, Any]:
    """The file is parsed, and never run. What isn't plain data stays as its text."""
    try:
        return {
            target.id: _as_data(line.value)
            for line in ast.parse(path.read_bytes(), path.name).body
            if isinstance(line, ast.Assign) and isinstance(target := line.targets[0], ast.Name)
        }
    except FileNotFoundError:
        return {}
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        logger.warning(f"The run is shown without {path}. {describe(error)}")
        return {}


def _as_data(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {each.arg: _as_data(each.value) for each in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [_as_data(each) for each in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)
