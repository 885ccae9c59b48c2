"""Files at an fsspec URL. Object stores can't append, so a local copy is written and uploaded."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from writers.pipeline.backend import Backend, Wrapper
from writers.pipeline.batch import Batch

_INTERVAL_S = 30
_MAX_SHARE = 0.05  # of the time, spent uploading: larger files go up less often


class RemoteFolder:
    """`patterns` are the globs of the files that one writer reads and writes there."""

    def __init__(self, url: str, patterns: Sequence[str]) -> None:
        import fsspec

        try:
            self._files, self._root = fsspec.core.url_to_fs(url)
        except ImportError as error:
            raise ValueError(f"{url}: {error}") from None
        self._patterns = patterns
        self.url, self.local = url, Path(tempfile.mkdtemp(prefix="writers-"))
        self._uploaded: dict[Path, tuple[int, int]] | None = None
        self._next_upload = 0.0

    def download(self) -> None:
        """Once, so that a run is appended to or resumed."""
        if self._uploaded is None:
            found = (
                self._files.find(self._root, maxdepth=2) if self._files.exists(self._root) else []
            )
            for remote in found:
                relative = Path(remote.removeprefix(self._root).lstrip("/"))
                if any(
                    relative.match(p) and len(relative.parts) == p.count("/") + 1
                    for p in self._patterns
                ):
                    (self.local / relative).parent.mkdir(exist_ok=True)
                    self._files.get_file(remote, str(self.local / relative))
            self._uploaded = self._states()

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_upload

    def upload(self) -> None:
        if self._uploaded is None:
            return
        start = time.monotonic()
        for path, state in self._states().items():
            if self._uploaded.get(path) != state:
                remote = f"{self._root.rstrip('/')}/{path.relative_to(self.local).as_posix()}"
                self._files.makedirs(remote.rpartition("/")[0], exist_ok=True)
                self._files.put_file(str(path), remote)
                self._uploaded[path] = state
        now = time.monotonic()
        self._next_upload = now + max(_INTERVAL_S, (now - start) / _MAX_SHARE)

    def is_uploaded(self) -> bool:
        uploaded = self._uploaded or {}
        return all(
            uploaded.get(path) == state for path, state in self._states().items() if state[0]
        )

    def put_off(self) -> None:
        self._next_upload = time.monotonic() + _INTERVAL_S

    def remove_local(self) -> None:
        shutil.rmtree(self.local, ignore_errors=True)

    def _states(self) -> dict[Path, tuple[int, int]]:
        stats = {path: path.stat() for path in self.local.rglob("*") if path.is_file()}
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


class Uploading(Wrapper):
    """A back end that writes to the local copy of `remote`."""

    def __init__(self, inner: Backend, remote: RemoteFolder) -> None:
        super().__init__(inner)
        self._remote = remote
        self.location = remote.url

    def open(self, resuming: bool) -> None:
        self._remote.download()
        super().open(resuming)

    def write(self, batch: Batch) -> None:
        super().write(batch)
        if self._remote.is_due():
            self._remote.put_off()
            with suppress(Exception):  # the batch must not come again; a flush tells of an outage
                self._remote.upload()

    def flush(self) -> None:
        super().flush()
        self._remote.upload()

    def close(self, failed: bool) -> None:
        super().close(failed)
        if not self._remote.is_uploaded():
            raise ConnectionError(f"the files in {self._remote.local} are not at {self.location}")
        self._remote.remove_local()
