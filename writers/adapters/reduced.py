"""For trainers that reduce their own metrics, over time and over ranks, before they log."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from writers.backends import json
from writers.backends.tensorboard import backend as tensorboard
from writers.bucket.opening import restored
from writers.config.forms import as_mapping
from writers.events.chunk import Chunk
from writers.events.entries import to_number
from writers.events.names import flatten
from writers.files import PathLike, if_possible, patiently
from writers.read.attempts import with_hparams
from writers.read.sources import open_source
from writers.record import layout
from writers.record.attempt import RecordedAttempt
from writers.run.open_run import check_options, start_without_console
from writers.run.run import Run
from writers.run.start import has_logs
from writers.run.storage import RunStorage, go_to

_DEFAULTS: dict[str, Any] = {"WRITERS.WANDB.RULES": []}  # the trainer has named its metrics


class TrainersRun:
    """The one run of a trainer's logger, whatever the order of evaluations and training.

    What is logged outside training adds to the folder's run, and supersedes nothing. If training
    then starts from step 0, the earlier run is moved aside, and those events go to the new one.
    """

    def __init__(self, folder: PathLike, options: dict[str, Any]) -> None:
        check_options(options)
        self.folder, self.options = folder, options
        self.wandb: dict[str, Any] = {}  # arguments of `wandb.init`, under those of the config
        self.run: Run | None = None
        self.is_training = self.follows_steps = False
        self._is_new = False  # this logger began the folder's run, and hasn't trained in it
        self._before_training: dict[int, list[Chunk]] = {}  # by attempt of the earlier run
        self._first_before_training = 0  # the iteration at which those began
        self._hparams: dict[str, Any] = {}
        self._last_points: dict[str, Any] = {}

    def open(self) -> RunStorage:
        """For a put at any time."""
        if self.run is None:
            folder = restored(self.folder)
            if patiently(lambda: has_logs(folder)):
                last = patiently(lambda: open_source(folder).last_iteration())
                start = max(last or 0, 0) + 1
                self._start(start_iter=start).buffer.copies = []
                if not self._before_training:
                    self._first_before_training = start
            else:
                self._is_new = True
                self._start()
        return self._storage()

    def follow_steps(self, step: int | None) -> int:
        """For a loop of the user's own, of which only the steps are known."""
        if self.run is None:
            self._is_new = not patiently(lambda: has_logs(restored(self.folder)))
            self._start(resume=True).flush_before_saves()
            self.follows_steps = True
        return go_to(self._storage(), step)

    def begin_training(self, step: int) -> None:
        if self.follows_steps:  # its puts will show what it is, and keep what came before
            self.is_training, self._is_new = True, False
        if self.follows_steps or (self.is_training and self.run and self.run.storage.iter == step):
            return
        if step or not (self._is_new and self.run and self.run.start_iter == 0):
            watches = [*self.run.buffer.model_watches.values()] if self.run else []
            self.close()
            hparams, self._hparams = self._hparams, {}
            run = self._start(start_iter=step, resume=self._is_new and not step)
            run.storage.iter = step
            for each in watches:
                run.storage.watch(each.model, each.periods[0])
            if not (step or self._is_new):
                _take_along(run, self._before_training, self._first_before_training)
            self.add_hparams(hparams)
        self.is_training, self._is_new, self._before_training = True, False, {}

    def watch(self, model: Any, shift: int = 0) -> None:
        """As training begins, if the config asks for norms or histograms."""
        if (
            (run := self.run)
            and any(periods := run.buffer.watch_periods)
            and not run.buffer.model_watches
        ):
            from writers.events.watch import ModelWatch

            ModelWatch(run.buffer, "", model, *periods).shift = shift

    def add_hparams(self, values: Mapping[str, Any]) -> None:
        """They wait until the run is open. A resume doesn't put those that it has again."""
        self._hparams |= values
        if self.run and self._hparams:
            hparams, self._hparams = self._hparams, {}
            known = _known_hparams(self.run)
            flat = flatten(as_mapping(hparams), ".")
            if fresh := {k: v for k, v in flat.items() if known.get(k) != str(v)}:
                self.run.storage.put_hparams(fresh)

    def reach(self, iteration: int) -> None:
        """Tell the run how far training is, which a resume goes by."""
        if self.run and not self.follows_steps:
            self.run.advance_to(iteration)

    def put_metrics(self, metrics: Mapping[str, Any], step: int) -> None:
        """A point that repeats is left out: the epoch comes with every group of metrics."""
        storage, last = self.open(), self._last_points
        for name, value in flatten(metrics, "/").items():
            if isinstance(value, str):
                storage.put_text(name, value, cur_iter=step)
                continue
            try:
                point = step, to_number(value)
            except (TypeError, ValueError) as error:
                Run.of(storage).buffer.notices.warn_once(
                    name, f"{name!r} is not logged: it {error}"
                )
                continue
            if point != last.get(name):
                hint = storage.smoothing_hints().get(name, False)
                storage.put_scalar(name, value, hint, step)
                last[name] = point

    def before_checkpoint(self) -> None:
        if self.run:
            self.run.write_everything()
            self.run.storage.flush()

    def close(self, failed: bool = False) -> None:
        if run := self.run:
            if failed:
                run.fail()
            self._storage().close()
            is_a_baseline = self.follows_steps and not (self.is_training or self._is_new)
            if run.buffer.copies is not None or (is_a_baseline and run.start_iter is None):
                number = run.record.number if run.record else None
                number = -1 - len(self._before_training) if number is None else number
                self._before_training[number] = run.buffer.copies or []
            self.run, self._last_points = None, {}
            self.is_training = self.follows_steps = False

    def __getstate__(self) -> dict[str, Any]:
        """Before training, a copy is for the processes that will train, which need the folder."""
        if not self.is_training:
            self.close()
        attempts: dict[int, list[Chunk]] = {number: [] for number in self._before_training}
        return vars(self) | {"run": None, "_before_training": attempts, "_last_points": {}}

    def _storage(self) -> RunStorage:
        assert self.run and isinstance(self.run.storage, RunStorage)
        return self.run.storage

    def _start(self, **where: Any) -> Run:
        defaults = _DEFAULTS | {f"WANDB.{key.upper()}": value for key, value in self.wandb.items()}
        storage = start_without_console(self.folder, defaults, None, self.options | where)
        storage.define("*", reduce="all")
        self.run = run = Run.of(storage)
        run.clock.has_loop, run.expects_a_watch = True, False
        self.add_hparams({})
        return run


def _take_along(run: Run, attempts: dict[int, list[Chunk]], first: int) -> None:
    """Their events, which were put from the iteration `first` on, move to the new run.

    They leave the earlier run's record, JSON and TensorBoard once the new run has them safe.
    """
    if not (attempts and (previous := run.previous)):
        return
    for number, chunks in attempts.items():
        if not chunks and layout.attempt_file(previous, number).exists():  # another process's
            stored = RecordedAttempt(previous, number).chunks()
            chunks = [replace(chunk, cuts=(), marks=()) for chunk, _ in stored]
        for chunk in chunks:
            run.buffer.adopt(chunk)
    if run.storage.flush():
        if_possible(partial(_remove, previous, list(attempts), first))


def _remove(folder: Path, attempts: list[int], first: int) -> None:
    for number in attempts:
        for path in (layout.attempt_file, layout.facts_file):
            path(folder, number).unlink(missing_ok=True)
    has_json = (metrics := folder / "metrics.json").exists()
    for backend in [tensorboard.make(folder), *([json.make(metrics)] if has_json else [])]:
        backend.rewind({each for each in backend.held() or () if (each[2] or 0) >= first})
        backend.close(False)


def _known_hparams(run: Run) -> dict[str, str]:
    if run.start_iter == 0 or run.buffer.copies is not None or run.folder is None:
        return {}
    return {k: str(v) for k, v in flatten(with_hparams({}, run.folder), ".").items()}
