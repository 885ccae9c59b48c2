"""`Store`: the objects under one fsspec URL. Each method may wait for the network."""

import copy
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.bucket.threads import event_loop, requests_at_once
from writers.masking import MASK, mask_text, secrets_in
from writers.notices import describe
from writers.record.layout import RecordError

_WITH_BUCKETS = {"s3", "gs", "gcs", "az", "abfs", "oss"}
_S3_PART_BYTES = 5 << 20  # S3 can copy an object of this size into a longer one by itself
_VERSION_KEYS = ("size", "ETag", "etag", "mtime", "created")
_LOGIN = re.compile(r"://[^/]*:(?!\d+/).*@")
_PATIENCE_S, _SLOWEST_BYTES_A_S = 20, 10_000
_OF_A_KEY = re.compile(r"credential|expired|authenticat|authoriz|forbidden|\b40[13]\b", re.I)


class BucketError(RecordError):
    """A store can't be used. The message says why."""


class Outage(BucketError):
    pass


class Refusal(BucketError):
    """The key is missing, wrong or expired, or may not do this."""


class NoStore(BucketError, ValueError):
    """The URL can't be right, or its package is missing."""


class Stored(NamedTuple):
    size: int
    version: str  # it changes whenever the object does


class Listing(NamedTuple):
    files: dict[str, Stored]
    folders: list[str]


class Store:
    """Names are relative, with slashes. Any failure is a `BucketError`, with no key in its text."""

    def __init__(self, url: str) -> None:
        self._url, self.url = url, mask_text(_LOGIN.sub(f"://{MASK}@", url))
        self._connect()
        protocol = self._files.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self._bucket = self._root.partition("/")[0] if self._protocols & _WITH_BUCKETS else None

    def _connect(self) -> None:
        import fsspec

        try:
            kind = fsspec.get_filesystem_class(re.split("::|://", self._url)[0])
            own = {"loop": event_loop(), "use_listings_cache": False} if kind.async_impl else {}
            self._files, root = fsspec.core.url_to_fs(self._url, **own)
        except (ImportError, ValueError) as error:
            raise NoStore(f"{self.url} can't be used: {_without_keys(str(error))}") from None
        except Exception as error:
            raise self._explained(error, "read") from None
        self._root = root.rstrip("/")

    def at(self, folder: str) -> "Store":
        inner = copy.copy(self)
        paths = (f"{each}/{folder}".rstrip("/") for each in (self._url, self.url, self._root))
        inner._url, inner.url, inner._root = paths  # noqa: SLF001
        return inner

    def check_the_bucket(self) -> None:
        """Reading can't tell a missing bucket from a missing object."""
        with self._trying("read"), suppress(PermissionError):  # a key may be for one folder
            try:
                self._bucket and self._call("info", 0, self._bucket)
            except FileNotFoundError:
                raise NoStore(f"{self.url}: there is no bucket {self._bucket!r}") from None

    def list(self, folder: str = "") -> Listing:
        """By `ls`, since `find` and `exists` can take an outage for an empty folder.

        An object lists itself, under the empty name.
        """
        listing, path = Listing({}, []), self._path(folder)
        with self._trying("read"), suppress(FileNotFoundError):
            for entry in self._call("ls", 0, path, detail=True):
                is_itself = entry["name"].strip("/") == path.strip("/")
                name = "" if is_itself else entry["name"].rstrip("/").rpartition("/")[2]
                if name in (".", "..") or "\\" in name:
                    continue
                if entry["type"] == "directory" or entry["name"].endswith("/"):
                    listing.folders.extend(filter(None, [name]))
                else:
                    version = str([entry.get(key) for key in _VERSION_KEYS])
                    listing.files[name] = Stored(entry["size"], version)
        return listing

    def get(self, name: str, start: int, stop: int) -> bytes | None:
        """None if there is no such object. It may end before `stop`."""
        with self._trying("read"), suppress(FileNotFoundError):
            return self._call("cat_file", stop - start, self._path(name), start=start, end=stop)
        return None

    def download(self, name: str, path: Path) -> bool:
        with self._trying("read"), suppress(FileNotFoundError):
            self._files.get_file(self._path(name), str(path))
            return True
        return False

    def put(self, name: str, data: bytes, known_bytes: int = 0) -> None:
        """The store may have the first `known_bytes` already."""
        with self._writing(name) as path:
            is_long = "s3" in self._protocols and known_bytes >= _S3_PART_BYTES
            if not (is_long and self._append(path, data, known_bytes)):
                self._call("pipe_file", len(data), path, data)

    def _append(self, path: str, data: bytes, known_bytes: int) -> bool:
        with suppress(FileNotFoundError):
            if self._files.size(path) == known_bytes:
                with self._files.open(path, "ab") as file:
                    file.write(data[known_bytes:])
                return True
        return False

    def create(self, name: str, data: bytes) -> bool:
        """False if there is such an object already."""
        with suppress(FileExistsError), self._writing(name, is_new=True) as path:
            options = {"mode": "create"} if self._bucket else {}
            self._call("pipe_file", len(data), path, data, **options)
            return True
        return False

    def upload(self, name: str, path: Path, on_progress: Callable[[], object]) -> None:
        """If `on_progress` raises a `BucketError`, the object stays as it was."""
        from fsspec.callbacks import Callback

        progress = Callback(hooks={"progress": lambda *_, **__: on_progress()})
        with self._writing(name) as target:
            self._files.put_file(str(path), target, callback=progress)
            if not self._bucket:  # such a store may tell of none, and the file is still a draft
                on_progress()

    def move(self, name: str, target: str) -> None:
        with self._trying("written"), suppress(FileNotFoundError):
            self._make_room(self._path(target))
            self._files.cp_file(self._path(name), self._path(target))
            self._files.rm_file(self._path(name))

    def remove(self, name: str) -> None:
        with self._trying("written"), suppress(FileNotFoundError):
            self._files.rm_file(self._path(name))

    def _call(self, method: str, size: int, *arguments: Any, **options: Any) -> Any:
        """A client's own tries at a store that hangs can take many minutes."""
        if self._files.async_impl:
            options["timeout"] = _PATIENCE_S + size / _SLOWEST_BYTES_A_S
        with requests_at_once():
            return getattr(self._files, method)(*arguments, **options)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _make_room(self, path: str) -> None:
        if not self._bucket:  # where there are buckets, this would make one
            self._files.makedirs(path.rpartition("/")[0], exist_ok=True)

    @contextmanager
    def _writing(self, name: str, is_new: bool = False) -> Iterator[str]:
        """An object appears whole. A file does so only if it is renamed."""
        path = self._path(name)
        draft = path if self._bucket else f"{path.rpartition('/')[0]}/.{os.urandom(8).hex()}.draft"
        with self._trying("written"):
            self._make_room(path)
            yield draft
            if draft != path and is_new and self._files.exists(path):
                self._files.rm_file(draft)
                raise FileExistsError(path)
            if draft != path:
                self._files.mv(draft, path)

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, BucketError):
            raise
        except Exception as error:
            explained = self._explained(error, verb)
            if isinstance(explained, Refusal):  # the next try looks for a key anew
                type(self._files).clear_instance_cache()
                self._connect()
            elif verb == "written" and re.search("(bucket|container) does not exist", str(error)):
                explained = NoStore(f"{self.url}: there is no bucket {self._bucket!r}")
            raise explained from None

    def _explained(self, error: Any, verb: str) -> BucketError:
        cause = _without_keys(describe(error).partition("\n")[0])
        if isinstance(error, PermissionError) or _OF_A_KEY.search(cause):
            kinds = "missing, wrong or expired" + ", or may only read" * (verb == "written")
            return Refusal(f"{self.url} can't be {verb}: the key is {kinds} ({cause})")
        cause = "it doesn't answer" if type(error).__name__ == "FSTimeoutError" else cause
        return Outage(f"{self.url} can't be reached ({cause})")


def _without_keys(text: str) -> str:
    for secret in secrets_in([], os.environ):
        text = text.replace(secret, MASK)
    return mask_text(text)
