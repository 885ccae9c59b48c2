"""Making the n-th file operation or back-end call of one thread fail."""

import builtins
import io
import os
import threading
from collections import Counter
from contextlib import contextmanager

_OS_CALLS = ("replace", "rename", "mkdir", "unlink", "fsync", "fstat", "listdir", "scandir")
_FILE_CALLS = ("write", "read", "seek", "truncate", "flush", "close")


class Faults:
    """With no `thread` it only counts. Threads count apart, so their timing doesn't matter."""

    def __init__(self, folder, thread=None, number=0, for_good=False, make_error=None):
        self.counts, self.has_struck = Counter(), False
        self._folder, self.make_error = str(folder), make_error
        self._thread, self._number, self._for_good = thread, number, for_good
        self._paused = set()

    def is_due(self):
        name = threading.current_thread().name
        if name in self._paused:
            return False
        self.counts[name] += 1
        count = self.counts[name]
        is_due = count == self._number or (self._for_good and count > self._number)
        self.has_struck |= is_due and name == self._thread
        return is_due and name == self._thread

    def strike(self):
        if self.is_due():
            raise self.make_error()

    @contextmanager
    def paused(self):
        """For the test's own reading."""
        self._paused.add(name := threading.current_thread().name)
        yield
        self._paused.remove(name)

    def install(self, monkeypatch, more_calls=()):
        real_open = io.open

        def faulty_open(path, *arguments, **options):
            if not self._is_ours(path) or isinstance(path, int):
                return real_open(path, *arguments, **options)
            self.strike()
            return _File(real_open(path, *arguments, **options), self)

        monkeypatch.setattr(builtins, "open", faulty_open)
        monkeypatch.setattr(io, "open", faulty_open)
        for name in (*_OS_CALLS, *more_calls):
            monkeypatch.setattr(os, name, self._faulty(getattr(os, name)))

    def _faulty(self, real):
        def call(target, *arguments, **options):
            if self._is_ours(target):
                self.strike()
            return real(target, *arguments, **options)

        return call

    def _is_ours(self, target):
        path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else target
        return os.fspath(path).startswith(self._folder) and not os.fspath(path).endswith(".lock")


class _File:
    def __init__(self, file, faults):
        self._file, self._faults, self._has_read = file, faults, False

    def __getattr__(self, name):
        is_repeat = name == "read" and self._has_read  # one fault for each file that is read
        self._has_read |= name == "read"
        if name in _FILE_CALLS and not is_repeat:
            self._faults.strike()
        return getattr(self._file, name)

    def write(self, data):
        if self._faults.is_due():
            self._file.write(data[: len(data) // 2])  # as a disk that fills up does
            raise self._faults.make_error()
        return self._file.write(data)

    def __iter__(self):
        self._faults.strike()
        return iter(self._file)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._file.close()


@contextmanager
def failing_read(monkeypatch, path, offset, error):
    """The first read of `path` that gets to `offset` raises `error`."""
    real_open, errors = builtins.open, [error]

    class Raw(io.FileIO):
        def readinto(self, buffer):
            if errors and self.tell() + len(buffer) > offset:
                raise errors.pop()
            return super().readinto(buffer)

        readall = io.RawIOBase.readall
        read = io.RawIOBase.read

    def faulty_open(name, mode="r", *arguments, **options):
        if (name, mode) == (path, "rb"):
            return io.BufferedReader(Raw(name), 8)
        return real_open(name, mode, *arguments, **options)

    with monkeypatch.context() as patches:
        patches.setattr(builtins, "open", faulty_open)
        yield
    assert not errors, f"nothing read {path} as far as byte {offset}"
