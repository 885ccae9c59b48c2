"""One folder at an fsspec URL."""

import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_WITH_BUCKETS = {"s3", "gs", "gcs", "az", "abfs", "oss"}
_S3_PART_BYTES = 5 << 20  # S3 can copy an object of this size into a longer one by itself


class Store:
    """`patterns` are the globs of the files that one back end reads and writes there.

    Every method may wait for the network.
    """

    def __init__(self, url: str, patterns: Sequence[str]) -> None:
        import fsspec

        try:
            self._files, root = fsspec.core.url_to_fs(url)
        except ImportError as error:
            raise ValueError(f"{url}: {error}") from None
        self.url, self._root, self._patterns = url, root.rstrip("/"), patterns
        protocol = self._files.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self.bucket = root.partition("/")[0] if self._protocols & _WITH_BUCKETS else None

    def lacks_its_bucket(self) -> bool:
        try:
            self._files.info(self.bucket)
        except FileNotFoundError:
            return True
        return False

    def download(self, folder: Path) -> None:
        self._files.invalidate_cache()
        for name in list(self._names("")):
            (folder / name).parent.mkdir(exist_ok=True)
            self._files.get_file(f"{self._root}/{name}", str(folder / name))

    def upload(self, path: Path, name: str, known_bytes: int) -> None:
        """The store has the first `known_bytes` of the file already."""
        remote = f"{self._root}/{name}"
        if "s3" in self._protocols and known_bytes >= _S3_PART_BYTES:
            self._files.invalidate_cache()
            if self._size(remote) == known_bytes:
                with open(path, "rb") as source, self._files.open(remote, "ab") as target:
                    source.seek(target.tell())
                    shutil.copyfileobj(source, target, _S3_PART_BYTES)
                return
        if not self.bucket:  # where there are buckets, this would make one
            self._files.makedirs(remote.rpartition("/")[0], exist_ok=True)
        self._files.put_file(str(path), remote)

    def _size(self, remote: str) -> int | None:
        try:
            return self._files.size(remote)
        except FileNotFoundError:
            return None

    def _names(self, prefix: str) -> Iterator[str]:
        """By `ls`, since `find` and `exists` can take an outage for an empty folder."""
        try:
            entries = self._files.ls(f"{self._root}/{prefix}".rstrip("/"), detail=True)
        except FileNotFoundError:
            return
        patterns = [each for each in self._patterns if each.count("/") == prefix.count("/")]
        for entry in entries:
            name = prefix + entry["name"].rstrip("/").rpartition("/")[2]
            if entry["type"] != "directory":
                if any(fnmatchcase(name, each) for each in patterns):
                    yield name
            elif not prefix and any("/" in each for each in self._patterns):
                yield from self._names(f"{name}/")
