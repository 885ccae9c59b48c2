"""Whether a checkpoint's writer got to its end, as far as the file and the system can tell."""

import json
import os
import pickletools
import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from writers.bucket.contents import STATE, Found

_NEVER_EMPTY = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pkl", ".npz", ".tar")
# torch.save closes its archive even after an exception, with whatever it has by then.
_BOOKKEEPING = re.compile(r"[^/]+/(\.data/\w+|\.\w+|version|byteorder)")
_OPCODES = {
    b"text": rb"(?:X.\0\0\0|\x8c.)",
    b"memo": rb"(?:q.|r....|\x94)",
    b"frame": rb"(?:\x95.{8})?",  # from protocol 4 on, one may begin after any value
}
_STORAGE = re.compile(  # in its pickle: a key, a device and a length, as a persistent id
    rb"%(text)b(\d+)%(memo)b%(frame)b(?:h.|j....|%(text)b[\w:]+%(memo)b)%(frame)b"
    rb"(?:K.|M..|J....|\x8a.{6,7})%(frame)bt%(memo)b%(frame)bQ" % _OPCODES,
    re.S,
)
_MAX_HEADER_BYTES = 64 << 20
_OLD_TORCH = b"\x8a\nl\xfc\x9cF"  # the magic number of a format that ends with its tensors
_ZIP_END, _ZIP_END_BYTES = b"PK\5\6", 22


@lru_cache(4096)
def is_torn(found: Found) -> bool | None:
    """None unless it is of a known format: a zip as by torch.save, safetensors, or a pickle."""
    if not found.size:
        return found.name.endswith(_NEVER_EMPTY) or None
    with suppress(Exception), open(found.path, "rb") as file:  # it only looks like one of these
        start = file.read(32)
        if start.startswith(b"PK\3\4"):
            return _is_a_torn_archive(file, found.size)
        if found.name.endswith(".safetensors") and start[8:9] == b"{":
            return _lacks_tensors(file, int.from_bytes(start[:8], "little"), found.size)
        if found.name.endswith(".pkl") and start.startswith(b"\x80") and _OLD_TORCH not in start:
            file.seek(-1, 2)
            return file.read() != b"."
    return None


def cut_short_mark(run: Path, found: Found) -> Path:
    """If it exists, an exception may have cut short this version of a file of no known format."""
    name = zlib.crc32(os.fsencode(found.path.name))
    return run / STATE / f"cut-{name:08x}-{found.size}-{found.time}"


def _is_a_torn_archive(file: IO[bytes], size: int) -> bool:
    """It raises for some that are joined, as in a file of torch.distributed.checkpoint."""
    file.seek(max(size - _ZIP_END_BYTES, 0))
    if not (file.read().startswith(_ZIP_END) or zipfile.is_zipfile(file)):
        return True
    with zipfile.ZipFile(file) as archive:
        names = set(archive.namelist())
        top = min(names, default="").partition("/")[0]
        if (index := f"{top}/data.pkl") not in names:
            return all(map(_BOOKKEEPING.fullmatch, names))
        with archive.open(index) as pickled:
            data = pickled.read(_MAX_HEADER_BYTES)
    ids = _STORAGE.finditer(data)
    missing = {each.end() - 1 for each in ids if f"{top}/data/{each[1].decode()}" not in names}
    # A match may lie within a value, such as the bytes of another checkpoint.
    return bool(missing) and any(place in missing for _, _, place in pickletools.genops(data))


def _lacks_tensors(file: IO[bytes], header_bytes: int, size: int) -> bool:
    file.seek(8)
    try:
        entries = json.loads(file.read(min(header_bytes, _MAX_HEADER_BYTES)))
    except ValueError:
        return True
    ends = [each["data_offsets"][1] for key, each in entries.items() if key != "__metadata__"]
    return size < 8 + header_bytes + max(ends, default=0)


def open_for_writing(by_anybody: bool = False) -> set[str]:
    """By this process, or else by any of this machine that it may look at."""
    import psutil

    processes: Iterable[psutil.Process] = (
        psutil.process_iter() if by_anybody else [psutil.Process()]
    )
    paths = set[str]()
    for each in processes:
        with suppress(psutil.Error):
            paths |= {e.path for e in each.open_files() if getattr(e, "mode", "r") != "r"}
    return paths
