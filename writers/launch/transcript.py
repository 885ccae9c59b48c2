"""`Transcript`: a command's output, on its way into the records of its runs."""

from collections.abc import Sequence
from contextlib import suppress

from writers.launch.screen import Screen
from writers.masking import MASK, mask_text
from writers.record import layout, output
from writers.record.launched import Begun

_MAX_BYTES = output.HEAD_BYTES + 2 * output.TAIL_BYTES


class Transcript:
    def __init__(self, secrets: Sequence[str] = ()) -> None:
        self._secrets = secrets
        self._screen, self._settled = Screen(), b""
        self._new: list[bytes] = []
        self._size = self._version = 0
        self._written: dict[Begun, tuple[int, int]] = {}  # a version, and how much of it stays

    def add(self, data: bytes, stream: int) -> None:
        self._screen.feed(data, stream)
        self._version += 1
        if rows := self._screen.take_the_settled():
            self._new.append(self._as_stored([*rows, ""]))
            self._size += len(self._new[-1])
        if self._size > _MAX_BYTES:
            self._settled, self._new = output.shortened(b"".join([self._settled, *self._new])), []
            self._size, self._written = len(self._settled), dict.fromkeys(self._written, (-1, 0))

    def save(self, attempt: Begun) -> None:
        """After a failure, as on a full disk, the next call tries again."""
        version, start = self._written.get(attempt, (-1, 0))
        if version == self._version or not (self._version and attempt.facts()):
            return
        self._settled, self._new = b"".join([self._settled, *self._new]), []
        rows = list(self._screen.rows)
        while len(rows) > 1 and not (rows[-1] or rows[-2]):
            rows.pop()
        path = layout.side_file(attempt.run, attempt.number, "output")
        with suppress(OSError):
            path.touch()
            with open(path, "r+b") as file:
                if attempt not in self._written and (
                    earlier := file.read()
                ):  # of a relay that died
                    self._settled = earlier + b"\n" + self._settled
                file.seek(start)
                file.write(self._settled[start:] + self._as_stored(rows))
                file.truncate()
            self._written[attempt] = self._version, len(self._settled)

    def _as_stored(self, rows: list[str]) -> bytes:
        text = "\n".join(row.rstrip(" ") for row in rows)
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return mask_text(text).encode()
