"""Writing one attempt: a run from one start to its end or its kill."""

import os
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from writers.events.cut import Cut
from writers.events.names import name_id
from writers.files import AppendFile
from writers.record import layout, stream
from writers.record.batches import Decoder, Encoder, describe_media


class AttemptFile:
    def __init__(self, run: Path, number: int, start_iter: int) -> None:
        layout.create(run)
        self._folder, self._path = layout.record_folder(run), layout.attempt_file(run, number)
        self._number, self._start_iter = number, start_iter
        self._file = AppendFile(self._path)
        self._encoder = Encoder()
        self._media_count = 0
        self._unsynced: list[Path] = []

    def append(self, cut: Cut) -> None:
        """Media files go first, so a batch names only whole ones. It is safe to repeat."""
        media: list[dict[str, Any]] = []
        paths = []
        for event in cut.media:
            if event.content.encoded():
                name = f"{self._number:04d}-{self._media_count + len(media):08d}{event.suffix}"
                paths.append(self._folder / "media" / name)
                paths[-1].parent.mkdir(exist_ok=True)
                paths[-1].write_bytes(event.data)
                media.append(describe_media(event, cut.definitions[name_id(event.name)], name))
        batch, definitions = self._encoder.scalars(cut)
        details = {"start_iter": self._start_iter, "step": cut.step, "reason": cut.reason}
        offset = self._file.size
        data = stream.encode(batch, details | {"definitions": definitions, "media": media}, offset)
        self._file.append(data)
        self._media_count += len(media)
        self._unsynced += paths
        cut.shelf.load = partial(_load, self._path, offset)

    def sync(self) -> None:
        while self._unsynced:
            with open(self._unsynced[-1], "ab") as file:
                os.fsync(file.fileno())
            self._unsynced.pop()
        self._file.sync()

    def close(self) -> None:
        self._file.close()


def _load(path: Path, offset: int) -> Cut:
    first = list(islice(stream.scan(path, lambda start, end: None, offset), 1))
    if not first or first[0][1] != offset:
        raise layout.RecordError(f"{path} is damaged at byte {offset:,}")
    return Decoder(path.parent).cut(*next(stream.decode(first)))
