"""Ways to write a file that leave it whole after a crash, on a full disk, or on a cluster."""

import errno
import fnmatch
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from writers.hollow import HollowFile
from writers.masking import mask_text
from writers.notices import describe, logger
from writers.urls import as_url

PathLike = str | os.PathLike[str]

T = TypeVar("T")


def _codes(names: str) -> set[int]:
    return {getattr(errno, name) for name in names.split() if hasattr(errno, name)}


_FULL = _codes("ENOSPC EDQUOT")
_PASSING = _codes("ESTALE EIO EAGAIN EBUSY ETIMEDOUT ENOTCONN ECONNABORTED ECONNRESET ESHUTDOWN")
_PASSING |= _codes("EHOSTDOWN EHOSTUNREACH ENETDOWN ENETUNREACH EREMOTEIO EMFILE ENFILE")
_UNSUPPORTED = _codes("EINVAL ENOTSUP EOPNOTSUPP ENOSYS")
_NO_RENAME = _UNSUPPORTED | _codes(
    "EPERM EXDEV EEXIST EACCES"
)  # the last: Windows, beside a reader
_PATIENCE_S = 15.0
_CHECK_EVERY_S = 1.0
_FINGERPRINT_BYTES = 4096


def patiently(action: Callable[[], T]) -> T:
    """Repeat file operations while a network file system fails for a moment.

    This is for the training thread and for readers. A worker has its own retries.
    """
    delay, deadline = 0.005, time.monotonic() + _PATIENCE_S
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in _PASSING or time.monotonic() > deadline:
                raise
        time.sleep(delay := min(2 * delay, 1))


def if_possible(action: Callable[[], object], what: str | None = None) -> None:
    """For a write that training can start without. A wrong path or permission still raises.

    `what` names it for a warning, unless a worker will do the same write later.
    """
    try:
        patiently(action)
    except OSError as error:
        if error.errno not in _FULL | _PASSING:
            raise
        if what:
            logger.warning(f"Training goes on without {what}. {describe(error)}")


def find(folder: Path, pattern: str) -> list[Path]:
    """A sorted glob. Python's own takes a folder that fails for a moment for an empty one."""
    head, _, rest = pattern.partition("/")
    try:
        paths = [folder / name for name in sorted(fnmatch.filter(os.listdir(folder), head))]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [found for path in paths for found in find(path, rest)] if rest else paths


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

    def clear(self) -> None:
        self.prepare().truncate(0)
        self.size = 0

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
        if error.errno not in _UNSUPPORTED:
            raise


@contextmanager
def replacing(path: PathLike, mode: str = "wb", durable: bool = True) -> Iterator[IO[Any]]:
    """Open a file that replaces `path` only once it is whole and, if `durable`, on disk."""
    target = Path(path)
    draft = _draft(target)
    finish_replacing(target)
    try:
        with open(draft, mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
            if durable:
                file.flush()
                sync_file(file)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    if not _renamed(draft, target):
        _mark(target).touch()
        finish_replacing(target)


def finish_replacing(path: Path) -> None:
    """Where there is no rename, an error or a kill may have cut short the copy of a whole draft."""
    if _mark(path).exists():
        _copy(_draft(path), path)
        _mark(path).unlink()
        _draft(path).unlink()


def _draft(path: Path) -> Path:
    """TensorBoard would load one with "tfevents" in its name."""
    return path.with_name(f".{path.name.replace('tfevents', 'tf')}.draft")


def _mark(path: Path) -> Path:
    """It says that the draft is whole."""
    return _draft(path).with_suffix(".whole.draft")


def move(source: Path, target: Path) -> None:
    """Rename or, on a mount that can't, copy. If this fails, `source` is still whole."""
    if _renamed(source, target):
        return
    if source.is_dir():
        shutil.copytree(source, target, True, copy_function=_copy, dirs_exist_ok=True)
        shutil.rmtree(source)
    else:
        _copy(source, target)
        source.unlink()


def _renamed(source: Path, target: Path) -> bool:
    try:
        os.replace(source, target)
    except OSError as error:
        if not os.path.lexists(source) and target.exists():
            return True  # NFS may report a failure for a rename that it has made
        if error.errno not in _NO_RENAME:
            raise
        return False
    return True


def _copy(source: PathLike, target: PathLike) -> None:
    with open(source, "rb") as old, open(target, "wb") as new:
        shutil.copyfileobj(old, new)
        new.flush()
        sync_file(new)


Edit = tuple[bytes, bytes, bytes]  # a piece of a file, what takes its place, and what is set aside


def revise(path: Path, edits: Iterable[Edit], aside: Path, start: int = 0) -> None:
    """Apply edits that cover the file from `start` on. If none changes it, it is left untouched."""
    finish_replacing(path.resolve())
    with ExitStack() as stack:
        draft, removals, unchanged = None, None, start
        for original, kept, removed in edits:
            if draft is None and kept == original:
                unchanged += len(original)
                continue
            if draft is None:
                draft = stack.enter_context(replacing(path.resolve()))
                with open(path, "rb") as source:
                    while unchanged and (block := source.read(min(unchanged, 1 << 20))):
                        unchanged -= draft.write(block)
            draft.write(kept)
            if removed:  # the file is closed before the swap
                removals = removals or stack.enter_context(open(aside, "ab"))
                removals.write(removed)


def writable_folder(path: PathLike) -> Path:
    """Make the folder, so that a bad path fails before training does."""
    if as_url(path):
        raise ValueError(f"{mask_text(str(path))} must be a local folder")
    folder = Path(path).expanduser().absolute()
    if_possible(lambda: folder.mkdir(parents=True, exist_ok=True))
    if os.path.isdir(folder) and not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write to the folder {folder}")
    return folder


def fingerprint(file: IO[bytes], end: int) -> int:
    """Of a file up to `end`, by its last bytes there. It tells whether it has been rewritten."""
    if isinstance(file, HollowFile):
        return file.identity
    start = file.seek(max(end - _FINGERPRINT_BYTES, 0))
    return zlib.crc32(file.read(end - start))


def end_of(path: Path) -> list[int]:
    """A file's size and fingerprint, for `goes_on_from`."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return [size := file.seek(0, os.SEEK_END), fingerprint(file, size)]
    return [0, 0]


def goes_on_from(path: Path, end: Sequence[int]) -> bool:
    """Whether a file has only been appended to since `end_of`."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return file.seek(0, os.SEEK_END) >= end[0] and fingerprint(file, end[0]) == end[1]
    return not end[0]
