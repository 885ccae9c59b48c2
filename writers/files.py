"""Ways to write a file that leave it whole after a crash or on a full disk."""

import errno
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from writers.notices import logger

PathLike = str | os.PathLike[str]

_CHECK_EVERY_S = 1.0


class AppendFile:
    """Unbuffered: what `append` wrote survives a kill, and a failed append leaves nothing.

    After an error the file is opened anew. If it is deleted, it is put back, with all it held.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._file: IO[bytes] | None = None
        self._excess = 0  # bytes past `size` that this object may have written, and must remove
        self._next_check = 0.0

    def prepare(self) -> IO[bytes]:
        """Open the file, so that `size` is where the next append will start."""
        if self._file is not None and time.monotonic() >= self._next_check:
            self._check(self._file)
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                file = stack.enter_context(open(self.path, "a+b", buffering=0))
                size = file.seek(0, os.SEEK_END)
                if self.size < size <= self.size + self._excess:
                    size = file.truncate(self.size)
                stack.pop_all()
            self._file, self._excess = file, 0
            self._note_size(size)
        return self._file

    def append(self, data: bytes | bytearray) -> None:
        file, written = self.prepare(), 0
        try:
            while written < len(data):
                written += file.write(memoryview(data)[written:])
        except BaseException:
            self.size += len(data)
            self.take_back(len(data))
            raise
        self.size += written

    def take_back(self, count: int) -> None:
        """Remove the last `count` bytes appended: now or, if that fails, before the next append."""
        self.size -= count
        self._excess += count
        self._drop_handle()
        with suppress(Exception):
            self.prepare()

    def sync(self) -> None:
        self._next_check = 0.0
        sync_file(self.prepare())

    def close(self) -> None:
        self._drop_handle()

    def _drop_handle(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(Exception):  # it is unbuffered, so nothing is at stake
                file.close()

    def _check(self, file: IO[bytes]) -> None:
        try:
            status = os.fstat(file.fileno())
        except OSError:  # a stale handle on a network file system
            self._drop_handle()
            return
        if status.st_nlink:
            self._note_size(status.st_size)
            return
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as copy:
                file.seek(0)
                shutil.copyfileobj(file, copy)
            logger.warning(f"{self.path} was deleted while in use, and has been put back.")
        self._drop_handle()

    def _note_size(self, size: int) -> None:
        if size < self.size:
            logger.warning(f"Something else has cut {self.size - size:,} bytes off {self.path}.")
        self.size, self._next_check = size, time.monotonic() + _CHECK_EVERY_S


def sync_file(file: IO[Any]) -> None:
    """`os.fsync`, where the file system has it. Without it a write still survives a kill."""
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


@contextmanager
def replacing(path: PathLike, mode: str = "wb", durable: bool = True) -> Iterator[IO[Any]]:
    """Open a file that replaces `path` only once it is whole and, if `durable`, on disk."""
    target = Path(path)
    # TensorBoard would load a draft with "tfevents" in its name.
    draft = target.with_name(f".{target.name.replace('tfevents', 'tf')}.draft")
    try:
        with open(draft, mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
            if durable:
                file.flush()
                sync_file(file)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


Edit = tuple[bytes, bytes, bytes]  # a piece of a file, what takes its place, and what is set aside


def revise(path: Path, edits: Iterable[Edit], aside: Path) -> None:
    """Apply edits that cover the whole file. One that needs no change is left untouched."""
    with ExitStack() as stack:
        draft, unchanged = None, 0
        for original, kept, removed in edits:
            if draft is None and kept == original:
                unchanged += len(original)
                continue
            if draft is None:
                draft = stack.enter_context(replacing(path.resolve()))
                removals = stack.enter_context(open(aside, "ab"))  # closed before the swap
                with open(path, "rb") as source:
                    while unchanged and (block := source.read(min(unchanged, 1 << 20))):
                        unchanged -= draft.write(block)
            draft.write(kept)
            removals.write(removed)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def writable_folder(path: PathLike) -> Path:
    """Make the folder, so that a bad path fails before training does."""
    if is_url(path):
        raise ValueError(f"{path} must be a local folder; only JSON and TensorBoard take a URL")
    folder = Path(path).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write to the folder {folder}")
    return folder
