"""Random histories of a run, against a model in plain Python. ``HISTORIES=2000`` is the long form.

They have resumes of both kinds, baselines, names that come and go, scoring jobs, joiners, failing
files and new starts. Each attempt is a forked process, so a kill is a real one. The invariants:

- No back end is ahead of the record, unless the record's disk has failed.
- All back ends end with the one history that the record has.
- Nothing is hidden that wasn't trained again or replaced, and all that was is hidden.
- What a `flush()` has vouched for survives.
"""

import errno
import os
import random
import signal
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.plain_backends import AppendOnly, Rewinding
from tests.support.readers import accumulate, read_json, read_tensorboard
from writers import open_run, read_run
from writers.delivery import follower, position, recorder
from writers.files import AppendFile
from writers.record.attempt import Record

pytestmark = pytest.mark.faults

HISTORIES = int(os.environ.get("HISTORIES", 40))
READERS = {
    "json": read_json,
    "tensorboard": read_tensorboard,
    Rewinding: Rewinding.read,
    AppendOnly: AppendOnly.read,
}
# For each name, the steps at which an iteration puts it.
EVERY_STEP = {"loss": lambda i: [i], "sum": lambda i: [i], "tokens": lambda i: [1024 * (i + 1)]}
SOMETIMES = {
    "evaluation": lambda i: [i] * (i % 7 == 3),
    "epoch_end": lambda i: [i // 6] * (i % 6 == 5),
    "validation": lambda i: [3 * (i // 9) + k for k in range(3)] * (i % 9 == 8),
    "text": lambda i: [i] * (i % 4 == 1),
}
# A step alone doesn't tell these apart, so they need a loop that keeps the iteration.
NEED_ITERATIONS = {
    "late": lambda i: [i - 1],
    "in_epoch": lambda i: [i // 6],
    "sum_by_epoch": lambda i: [i // 6],
}
CLOCKS = EVERY_STEP | SOMETIMES | NEED_ITERATIONS


class Event(NamedTuple):
    name: str
    step: int
    iteration: int | None  # None for a baseline, a score, or a joiner's value
    value: int  # no two events have the same


@dataclass
class Attempt:
    way: str  # stepped, logged (both with start_iter), resume, score or join
    start: int
    period: int
    backends: list
    end: str  # close, raise or kill
    script: list = field(default_factory=list)  # events, and words for all else
    kept: list = field(default_factory=list)  # the events that outlived it


def by_the_table(later, event):
    """That of docs/reference/resume.md, for a loop that keeps the iteration."""
    steps = [each.step for each in later.kept if each.name == event.name]
    if event.iteration < later.start:
        return False
    if event.iteration > later.start and event.step > later.start:
        return True
    if event.iteration == event.step == later.start:
        return later.start in steps
    return any(step <= event.step for step in steps)


class History:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.is_stepped = seed % 3 == 0  # all through
        self.has_record = seed % 9 != 0
        clocks = CLOCKS if self.is_stepped else SOMETIMES
        self.names = [*dict.fromkeys([*EVERY_STEP, *self.chance.sample(sorted(clocks), 4)])]
        self.count = 0
        self.start_anew()

    def start_anew(self):
        self.standing, self.checkpoints, self.furthest = [], [], 0
        self.spared = set()  # by a resume that might have hidden them, as the table allows
        self.has_lost_any = False  # so that a back end may be ahead of the record

    def event(self, name, step, iteration=None):
        self.count += 1
        return Event(name, step, iteration, self.count)

    def train(self, start, length, end, is_last=False, way=None):
        chance = self.chance
        some = chance.sample(list(READERS), chance.randint(0, len(READERS)))
        backends = list(READERS) if is_last or not self.has_record else some
        way = way or chance.choice(
            ["stepped"] if self.is_stepped else ["stepped", "logged", "resume"]
        )
        attempt = Attempt(way, start, chance.choice([1, 2, 3, 5, 8, 20]), backends, end)
        script = attempt.script
        if length:
            self.checkpoints = [each for each in self.checkpoints if each <= start]
            if way != "stepped" and chance.random() < 0.4:
                script += [self.event("evaluation", 0), *["pause"] * chance.randint(0, 3)]
        is_whole = is_last or not self.has_record
        names = [n for n in self.names if n in EVERY_STEP or is_whole or chance.random() < 0.8]
        fails = self.has_record and start and not is_last and chance.random() < 0.25
        for i in range(start, start + length):
            script += [self.event(name, step, i) for name in names for step in CLOCKS[name](i)]
            if self.has_record and start and chance.random() < 0.02:
                script.append(("fork", self.event("forked", i)))
            if fails and chance.random() < 0.2:
                script.append(chance.choice(["fail", "mend"]))
            if chance.random() < 0.15 or (not start and i == 20):
                script.append(("flush", i + 1))
            script += ["step"] + ["pause"] * (chance.random() < 0.1)
        script += ["mend"] * (end != "kill")
        self.furthest = max(self.furthest, start + length)
        self.has_lost_any |= "fail" in script and end == "kill"
        self.play(attempt)

    def add_scores(self, way):
        steps = self.chance.sample(range(1, max(self.checkpoints)), self.chance.randint(1, 3))
        names = [way, *["evaluation"] * (way == "score")]  # training may log that too
        script = [self.event(name, step) for step in steps for name in names]
        before = read_run(self.folder).status
        self.play(Attempt(way, 0, 5, ["json"], "close", script))
        assert read_run(self.folder).status == before

    def play(self, attempt):
        vouched = self.folder.with_name("vouched")
        vouched.write_text("")
        self._run_in_a_child(attempt, vouched)
        flushes = [("flush", int(line)) for line in vouched.read_text().split()]
        self.checkpoints += [iteration for _, iteration in flushes]
        events = [item for item in attempt.script if isinstance(item, Event)]
        safe = attempt.script[: attempt.script.index(flushes[-1])] if flushes else []
        promised = events if attempt.end != "kill" else [e for e in events if e in safe]
        stored = self.recorded(superseded=True) if self.has_record else {e.value for e in promised}
        assert {event.value for event in promised} <= stored, "a flush has lied"
        attempt.kept = [event for event in events if event.value in stored]
        scalars = [event for event in events if event.name != "text"]
        kept = [event for event in attempt.kept if event.name != "text"]
        assert kept == scalars[: len(kept)], "a kill has left a hole"
        forked = [item[1] for item in attempt.script if item[0] == "fork"]
        self._hide(attempt, [event for event in forked if event.value in stored])
        if self.has_record and not self.has_lost_any:
            for backend, read in READERS.items():
                with suppress(FileNotFoundError, ValueError):  # it has no file, or a torn line
                    shown = {v for name, _, v in read(self.folder).scalars if "sum" not in name}
                    assert shown <= stored, f"{backend} is ahead of the record"

    def _hide(self, attempt, forked):
        before, kept, point = self.standing, attempt.kept, attempt.start
        places = {(event.name, event.step) for event in kept}
        must = may = {event for event in before if (event.name, event.step) in places}
        if kept and attempt.way not in ("score", "join"):
            if self.is_stepped:
                must = may = {
                    e for e in before if e.iteration is not None and by_the_table(attempt, e)
                }
            else:
                again = {e for e in before if e.iteration is not None and e.iteration >= point}
                may = may | again
                is_seen = sum(event.name == "tokens" for event in kept) > 1
                must = {
                    e for e in again if is_seen and e.iteration > point and e.name in EVERY_STEP
                }
                must |= {e for e in again if is_seen and attempt.way == "resume"}
            last = max([e.step for e in before if e.name == "loss"], default=0)
            scores = {e for e in before if e.iteration is None and e.step > point}
            scores |= {e for e in before if e.name == "forked" and e.step == point}
            may = may | scores
            if sum(event.name == "tokens" for event in kept) > 1:
                must = must | {event for event in scores if event.step <= last}
        found = (
            self.recorded()
            if self.has_record
            else {e.value for e in [*before, *kept] if e not in must}
        )
        gone = {event for event in before if event.value not in found}
        assert gone <= may, f"hidden, though not trained again: {gone - may}"
        assert must - self.spared <= gone, f"trained again, and not hidden: {must - gone}"
        self.spared |= may - gone if attempt.way != "resume" and not self.is_stepped else set()
        self.standing = [event for event in before if event not in gone] + kept + forked
        assert found == {event.value for event in self.standing}

    def recorded(self, superseded=False):
        values = set(read_run(self.folder).scalars(superseded=superseded).value)
        source = Record(self.folder).read()
        texts = (
            [e for each in source.attempts for e in each.media()] if superseded else source.media()
        )
        return values | {int(event.data) for event in texts}

    def _run_in_a_child(self, attempt, vouched):
        if (child := os.fork()) == 0:
            try:
                self._run(attempt, vouched)
            except ZeroDivisionError:
                pass
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-signal.SIGKILL if attempt.end == "kill" else 0)

    def _run(self, attempt, vouched):
        recorder.TICK_S, follower.POLL_S = self.chance.choice([0.002, 0.05]), 0.01
        position.BOOKMARK_VALUES = self.chance.choice([10, 40, 10**6])
        append, failing = AppendFile.append, []

        def append_unless_full(file, data):
            if any(part in str(file.path) for part in failing):
                raise OSError(errno.ENOSPC, "injected")
            append(file, data)

        AppendFile.append = append_unless_full
        listed = [each if isinstance(each, str) else each(self.folder) for each in attempt.backends]
        listed += ["record"] * self.has_record
        ways = {"resume": {"resume": True}, "score": {"resume": True}, "join": {"join": "eval"}}
        where = ways.get(attempt.way, {"start_iter": attempt.start})
        with open_run(self.folder, listed, attempt.period, **where) as storage:
            storage.define("*", reduce="all")
            storage.define("sum*", reduce="sum")
            for item in attempt.script:
                if item == "step":
                    storage.step() if attempt.way == "stepped" else None
                elif item == "pause":
                    time.sleep(0.004)
                elif item in ("fail", "mend"):
                    parts = ["record/", "metrics", "tfevents"]
                    failing[:] = self.chance.sample(parts, 2) if item == "fail" else []
                elif item[0] == "flush":
                    is_safe = storage.flush()
                    assert is_safe or failing
                    vouched.write_text(vouched.read_text() + f" {item[1]}" * is_safe)
                elif item[0] == "fork":
                    self._put_in_a_fork(storage, item[1], failing)
                elif item.name == "text":
                    storage.put_text("text", str(item.value), cur_iter=item.step)
                elif attempt.way == "stepped":
                    storage.put_scalar(item.name, item.value, cur_iter=item.step)
                else:
                    storage.log({item.name: item.value}, item.step)
            if attempt.end == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if attempt.end == "raise":
                raise ZeroDivisionError

    @staticmethod
    def _put_in_a_fork(storage, event, failing):
        if not failing:
            if (child := os.fork()) == 0:
                storage.put_scalar(event.name, event.value, cur_iter=event.step)
                os._exit(not storage.close())
            assert os.waitpid(child, 0)[1] == 0

    def check_the_back_ends(self):
        for backend, read in READERS.items():
            shown = read(self.folder)
            for name in {*self.names, "evaluation", "score", "join", "forked"} - {"text"}:
                wanted = sorted((e.step, e.value) for e in self.standing if e.name == name)
                if backend is AppendOnly:  # which keeps an earlier attempt's values
                    if not name.startswith("sum"):
                        assert len(set(shown.series(name))) == len(shown.series(name)), name
                        assert {step for step, _ in wanted} <= set(shown.steps(name)), name
                    if name in ("loss", "tokens", "in_epoch"):
                        assert shown.steps(name) == [step for step, _ in wanted], name
                elif name.startswith("sum"):
                    totals = [sum(v for _, v in each) for each in (shown.series(name), wanted)]
                    assert totals[0] == totals[1], (backend, name)
                else:
                    assert sorted(shown.series(name)) == wanted, (backend, name)
        if texts := sorted((e.step, e.value) for e in self.standing if e.name == "text"):
            tensors = accumulate(self.folder).Tensors("text")
            found = [(t.step, int(t.tensor_proto.string_val[0].strip(b"`\n"))) for t in tensors]
            assert sorted(found) == texts

    def train_from_the_start_again(self):
        earlier = {event.value for event in self.standing if event.name != "text"}
        self.start_anew()
        for backend in (Rewinding, AppendOnly):  # they don't say which files are theirs
            Path(self.folder, backend.file_name).unlink(missing_ok=True)
        self.train(
            0, self.chance.randint(21, 40), self.chance.choice(["close", "kill"]), way="resume"
        )
        (previous,) = self.folder.glob("previous/*")
        assert set(read_run(previous).scalars().value) == earlier


@pytest.fixture(scope="module", autouse=True)
def _imports_done_before_the_forks(tmp_path_factory):
    with open_run(tmp_path_factory.mktemp("run"), ["json", "tensorboard", "record"]) as storage:
        storage.put_text("text", "")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", range(HISTORIES))
def test_every_back_end_ends_with_the_one_history(tmp_path, seed, quick_retries):
    history = History(tmp_path / "run", seed)
    chance, ends = history.chance, ["close", "raise", "kill", "kill", "kill"]
    history.train(0, chance.randint(21, 40), chance.choice(ends))
    if seed % 9 == 4:
        history.train_from_the_start_again()
    for _ in range(chance.randint(0, 4)):
        length = chance.choice([0, 1, 2, chance.randint(1, 40), chance.randint(1, 40)])
        history.train(chance.choice(history.checkpoints), length, chance.choice(ends))
        if history.has_record and max(history.checkpoints) > 4 and chance.random() < 0.4:
            history.add_scores(chance.choice(["join"] if history.is_stepped else ["join", "score"]))
    start = chance.choice(history.checkpoints)
    history.train(start, history.furthest - start + 9, "close", is_last=True)
    history.check_the_back_ends()
