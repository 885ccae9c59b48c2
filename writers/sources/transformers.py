"""The ``trainer_state.json`` of Hugging Face's `Trainer`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from writers.events.names import flatten
from writers.sources.imported import Place, as_step
from writers.sources.log_file import LogFile
from writers.sources.metrics_file import numbers_of, parse_row

_SETTINGS = ("max_steps", "num_train_epochs", "train_batch_size")
_HISTORY, _COMMA = re.compile(r'"log_history"\s*:\s*\[\s*'), re.compile(r"\s*,\s*")


class TrainerState(LogFile):
    """One JSON object, which is written anew each time."""

    def read(self, file: IO[bytes]) -> int:
        self.start()
        state = parse_row(data := file.read()) or {}
        if not isinstance(rows := state.get("log_history"), list):
            rows = list(_whole_rows(data.decode(errors="replace")))
            self.complaint = "it is not whole JSON with a 'log_history'. Its whole rows are read."
        self.config = {key: state[key] for key in _SETTINGS if state.get(key) is not None}
        if isinstance(trial := state.get("trial_params"), dict):
            self.config |= trial
        last_epoch = None
        for row in rows:
            if not isinstance(row, dict) or (step := as_step(row.get("step"))) is None:
                self.complaint = "rows of its 'log_history' that have no step are left out."
                continue
            values = numbers_of(flatten(row, "/"), "step")
            if last_epoch == (step, values.get("epoch")):  # an evaluation's row repeats it
                del values["epoch"]
            elif "epoch" in values:
                last_epoch = step, values["epoch"]
            self.parts[0].add(Place(step, step), values)
        return 0


def _whole_rows(text: str) -> Iterator[Any]:
    found, decoder = _HISTORY.search(text), json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while found:
            row, end = decoder.raw_decode(text, found.end())
            yield row
            found = _COMMA.match(text, end)
