"""Random histories of puts, flushes, kills and resumes, against a model in plain Python.

Each attempt is a forked process, so a kill is a real one. ``HISTORIES=2000`` runs the long version.
"""

import os
import random
import signal
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.plain_backends import AppendOnly, Rewinding
from tests.support.readers import accumulate, read_json, read_tensorboard
from writers import open_run, read_run

HISTORIES = int(os.environ.get("HISTORIES", 60))
READERS = {
    "json": read_json,
    "tensorboard": read_tensorboard,
    Rewinding: Rewinding.read,
    AppendOnly: AppendOnly.read,
}
# For each name, the steps at which an iteration puts it.
CLOCKS = {
    "loss": lambda i: [i],
    "evaluation": lambda i: [i] * (i % 7 == 3),
    "late": lambda i: [i - 1],
    "tokens": lambda i: [1024 * (i + 1)],
    "epoch_end": lambda i: [i // 6] * (i % 6 == 5),
    "in_epoch": lambda i: [i // 6],
    "validation": lambda i: [3 * (i // 9) + k for k in range(3)] * (i % 9 == 8),
    "sum": lambda i: [i],
    "sum_by_epoch": lambda i: [i // 6],
    "text": lambda i: [i] * (i % 4 == 1),
}


class Event(NamedTuple):
    name: str
    step: int
    iteration: int
    value: int  # no two events have the same


@dataclass
class Attempt:
    start: int
    period: int
    backends: list
    end: str  # close, raise or kill
    script: list = field(default_factory=list)  # events, and "flush", "step" and "pause"
    kept: list = field(default_factory=list)  # the events that outlived it

    @property
    def events(self):
        return [item for item in self.script if isinstance(item, Event)]


def supersedes(later, event):
    """The table of docs/resume.md."""
    steps = [each.step for each in later.kept if each.name == event.name]
    if event.iteration < later.start:
        return False
    if event.iteration > later.start and event.step > later.start:
        return bool(later.kept)
    if event.iteration == event.step == later.start:
        return later.start in steps
    return any(step <= event.step for step in steps)


def standing(attempts):
    return [
        event
        for place, attempt in enumerate(attempts, 1)
        for event in attempt.kept
        if not any(supersedes(later, event) for later in attempts[place:])
    ]


class History:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.has_record = seed % 4 != 0
        # After a kill a back end may be ahead of the record. The model knows what stands only if
        # each attempt puts the same, so histories have either kills or puts that vary.
        self.has_kills = seed % 3 != 0
        self.names = ["loss", *self.chance.sample(sorted(CLOCKS.keys() - {"loss"}), 5)]
        self.attempts, self.checkpoints = [], []
        self.count = self.furthest = 0

    def play(self, start, length, end, is_last=False):
        chance = self.chance
        some = chance.sample(list(READERS), chance.randint(0, len(READERS)))
        backends = list(READERS) if is_last or not self.has_record else some
        attempt = Attempt(start, chance.choice([1, 2, 3, 5, 8, 20]), backends, end)
        if length:
            self.checkpoints = [each for each in self.checkpoints if each <= start]
        for iteration in range(start, start + length):
            attempt.script += self._puts(iteration, may_skip=not (self.has_kills or is_last))
            if chance.random() < 0.15 or (not self.checkpoints and iteration == start + length - 1):
                attempt.script.append("flush")
                self.checkpoints.append(iteration + 1)
            attempt.script += ["step"] + ["pause"] * (chance.random() < 0.1)
        self.furthest = max(self.furthest, start + length)
        self._run_in_a_child(attempt)
        self.attempts.append(attempt)
        attempt.kept = self._kept(attempt)

    def _puts(self, iteration, may_skip):
        for name in self.names:
            for step in CLOCKS[name](iteration):
                if name.startswith(("loss", "sum")) or not may_skip or self.chance.random() < 0.8:
                    self.count += 1
                    yield Event(name, step, iteration, self.count)

    def _run_in_a_child(self, attempt):
        if (child := os.fork()) == 0:
            try:
                self._run(attempt)
            except ZeroDivisionError:
                pass
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-signal.SIGKILL if attempt.end == "kill" else 0)

    def _run(self, attempt):
        listed = [each if isinstance(each, str) else each(self.folder) for each in attempt.backends]
        listed += ["record"] * self.has_record
        with open_run(self.folder, listed, attempt.period, attempt.start) as storage:
            storage.define("*", reduce="all")
            storage.define("sum*", reduce="sum")
            for item in attempt.script:
                if item == "flush":
                    assert storage.flush()
                elif item == "step":
                    storage.step()
                elif item == "pause":
                    time.sleep(0.004)
                elif item.name == "text":
                    storage.put_text("text", str(item.value), cur_iter=item.step)
                else:
                    storage.put_scalar(item.name, item.value, cur_iter=item.step)
            if attempt.end == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if attempt.end == "raise":
                raise ZeroDivisionError

    def _kept(self, attempt):
        """A kill keeps a first part of the puts, with all that a flush has vouched for."""
        if attempt.end != "kill":
            return attempt.events
        flushed = max((i for i, item in enumerate(attempt.script) if item == "flush"), default=0)
        promised = [item for item in attempt.script[:flushed] if isinstance(item, Event)]
        if not self.has_record:
            return promised
        stored = set(read_run(self.folder).scalars(superseded=True).value)
        last = max((event.value for event in attempt.events if event.value in stored), default=0)
        kept = [event for event in attempt.events if event.value <= last or event in promised]
        texts = self.recorded_texts()
        kept += [event for event in attempt.events if event.value in texts and event not in kept]
        assert all(event.value in stored or event.name == "text" for event in kept)
        return kept

    def recorded_texts(self):
        paths = read_run(self.folder).media().path
        return [int(Path(path).read_text()) for path in paths]

    def check_the_record(self):
        expected = standing(self.attempts)
        table = read_run(self.folder).scalars()
        found = zip(table.name, table.step, table.value, strict=True)
        assert sorted(found) == sorted(
            (e.name, e.step, e.value) for e in expected if e.name != "text"
        )
        assert sorted(self.recorded_texts()) == [e.value for e in expected if e.name == "text"]

    def check_the_back_ends(self):
        expected = standing(self.attempts)
        for backend, read in READERS.items():
            shown = read(self.folder)
            for name in set(self.names) - {"text"}:
                wanted = sorted(
                    (event.step, event.value) for event in expected if event.name == name
                )
                if backend is AppendOnly:  # which keeps an earlier attempt's values
                    if not name.startswith("sum"):
                        assert len(set(shown.series(name))) == len(shown.series(name)), name
                        assert not self.has_kills or shown.steps(name) == [s for s, _ in wanted], (
                            name
                        )
                elif name.startswith("sum"):
                    totals = [sum(v for _, v in each) for each in (shown.series(name), wanted)]
                    assert totals[0] == totals[1], (backend, name)
                else:
                    assert shown.series(name) == wanted, (backend, name)
        if texts := sorted((e.step, e.value) for e in expected if e.name == "text"):
            tensors = accumulate(self.folder).Tensors("text")
            found = [(t.step, int(t.tensor_proto.string_val[0].strip(b"`\n"))) for t in tensors]
            assert sorted(found) == texts


@pytest.fixture(scope="module", autouse=True)
def _imports_done_before_the_forks(tmp_path_factory):
    with open_run(tmp_path_factory.mktemp("run"), ["json", "tensorboard", "record"]) as storage:
        storage.put_text("text", "")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", range(HISTORIES))
def test_every_back_end_ends_with_the_one_history(tmp_path, seed):
    history = History(tmp_path, seed)
    chance = history.chance
    ends = ["close", "raise", *["kill"] * 4 * history.has_kills]
    history.play(0, chance.randint(1, 40), chance.choice(ends))
    for _ in range(chance.randint(0, 4)):
        length = chance.choice([0, 1, 2, chance.randint(1, 40), chance.randint(1, 40)])
        history.play(chance.choice(history.checkpoints), length, chance.choice(ends))
        if history.has_record:
            history.check_the_record()
    start = chance.choice(history.checkpoints)
    length = history.furthest - start + 9 if history.has_kills else chance.randint(0, 30)
    history.play(start, length, "close", is_last=True)
    if history.has_record:
        history.check_the_record()
    history.check_the_back_ends()
