import uuid
from contextlib import suppress

from tests.support.readers import read_json, read_tensorboard
from writers import open_run, read_run

BACKENDS = ["json", "tensorboard", "record"]


class Bucket:
    """`url` is that of one run in it."""

    def __init__(self, root, files, folder, proxy=None):
        self.root, self.url, self.files, self.proxy = root, f"{root}/run", files, proxy
        self._folder = folder

    def copy(self, name=""):
        """The objects as they are, for other tools' readers."""
        folder, top = self._folder / uuid.uuid4().hex, f"{self.url}/{name}".rstrip("/")
        for path in self.files.find(top):
            target = folder / path.partition(top.partition("://")[2])[2].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # a live job has just renamed it
                self.files.get_file(path, str(target))
        return folder

    def recorded(self, name="x", run=""):
        table = read_run(f"{self.url}/{run}").scalars(name)
        return list(zip(table.step, table.value, strict=True))

    def assert_dashboards_have(self, expected, run="", name="x"):
        copy = self.copy(run)
        assert read_json(copy).series(name) == expected
        assert read_tensorboard(copy).series(name) == expected

    def assert_has(self, expected, run="", name="x"):
        assert self.recorded(name, run) == expected
        self.assert_dashboards_have(expected, run, name)


def points(start, stop, value=None):
    return [(step, start if value is None else value) for step in range(start, stop)]


def train(place, start, stop, at=None, backends=BACKENDS, value=None, **options):
    """`at` has what to do with the run after some steps. Returns what its close does."""
    by_steps = options.get("resume")
    with open_run(place, backends, 1, 0 if by_steps else start, **options) as run:
        for step, x in points(start, stop, value):
            if by_steps:
                run.log({"x": x}, step)
            else:
                run.put_scalar("x", x, smoothing_hint=False)
                run.step()
            (at or {}).get(step, bool)(run)
    return run.close()


def take_for_dead(run, monkeypatch):
    """It sends nothing more unless it is asked to, and no job waits for it."""
    monkeypatch.setattr("writers.bucket.contents.signs_of_news", lambda _: None)
    assert run.flush()
    monkeypatch.setattr("writers.bucket.turns.Watch.is_alive", lambda *_: False)
