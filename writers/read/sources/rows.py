"""A log of rows, whatever its shape."""

from pathlib import Path
from typing import IO, Any

from writers.read import configs
from writers.read.sources.history import Piece
from writers.read.sources.log_file import LogFile
from writers.read.sources.meaning import Meaning
from writers.read.sources.table import Table
from writers.read.sources.tools import Tool


class RowLog(LogFile):
    """A shape implements `read_rows`, which calls `take` for each row.

    Args:
        prefix: goes before each name.

    Attributes:
        unreadable: the lines that were no rows, in words.
        remarks: what else the last `read_rows` has left out or assumed.
    """

    def __init__(self, path: Path, tool: Tool, prefix: str = "") -> None:
        self.tool, self._prefix = tool, prefix
        super().__init__(path)

    def start(self) -> None:
        super().start()
        self._table, self._pieces = Table(), list[Piece]()
        self.unreadable: list[str] = []

    def read_rows(self, file: IO[bytes]) -> int:
        raise NotImplementedError

    def read(self, file: IO[bytes]) -> int:
        self.remarks: list[str] = []
        offset = self.read_rows(file)
        if bad := self.unreadable:
            self.remarks.append(
                f"{len(bad):,} line(s) are no whole rows, and are left out: first {bad[0]}."
            )
        if len(self._table):
            meaning = Meaning(self._table, self.tool, self._prefix)
            self._pieces = [Piece(meaning.scalars, may_restart=True)] * bool(meaning.scalars.size)
            self.config |= meaning.header
            self.remarks += meaning.remarks
        self.complaint = " ".join(self.remarks)
        return offset

    def pieces(self, earlier: list[Piece]) -> list[Piece]:
        return self._pieces

    def take(self, row: dict[str, Any]) -> None:
        """Its values are as JSON has them."""
        config = row.get("config")
        if isinstance(config, str):
            config = configs.python_config(config) or ({} if self.tool.has_text else None)
        if isinstance(config, dict):
            self.config |= config
            row = row | {"config": None}
        self._table.add(row)
