"""Ways to write a file that leave it whole after a crash or on a full disk."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]


class AppendFile:
    """Unbuffered: what `append` wrote survives a kill, and a failed append leaves nothing."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self.size = self._file.seek(0, os.SEEK_END)

    def append(self, data: bytes | bytearray) -> None:
        written = 0
        try:
            while written < len(data):
                written += self._file.write(memoryview(data)[written:])
        except OSError:
            if written:
                self.take_back(written)
            raise
        finally:
            self.size += written

    def take_back(self, count: int) -> None:
        """Remove the last `count` bytes, which this object wrote."""
        self._file.seek(self._file.truncate(self._file.tell() - count))
        self.size -= count

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


@contextmanager
def replacing(path: PathLike, mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path)
    # TensorBoard would load a draft with "tfevents" in its name.
    draft = target.with_name(f".{target.name.replace('tfevents', 'tf')}.draft")
    try:
        with open(draft, mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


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
