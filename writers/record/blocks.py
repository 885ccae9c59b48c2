"""Puts of very many names, stored as matrices: a row for each put, and a column for each name.

A block is cut into tiles of a few columns, so one name is read without the rest, and the index
needs no copy of the values. A block's names are its layout, which only some batches repeat.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from writers.events.names import WIDE, Series
from writers.events.scalars import UNKNOWN, Scalars, remembered, runs, share
from writers.hollow import open_file
from writers.record import stream
from writers.record.definitions import described, series_of
from writers.record.layout import RecordError

Block = dict[str, Any]  # its entry in a batch's details

NAMELESS = Series("")
_ONLY_NAMELESS = (NAMELESS,)
TILES = b"tiles"  # the key of their bytes in a batch's metadata

_CODEC = pa.Codec("zstd", 1)
_TILE_VALUES, _MIN_TILE_COLUMNS = 4096, 16
_NAMES_AGAIN = 64  # after so many times their size in values
_UNPROVEN_LAYOUTS, _REMEMBERED_LAYOUTS = 1024, 8192
_AFTER_OTHER_NAMES = 2**20
_WIDE_OF_A_FAMILY = 100


class _Names(NamedTuple):
    """A layout, as it is stored."""

    series: tuple[Series, ...]
    data: bytes
    key: tuple[int, int]  # the checksum of `data`, and its length once unpacked


@dataclass(frozen=True)
class _Copies:
    """Of one layout's names: the last two batches that have them, and the values' bytes since."""

    offsets: tuple[int, ...] = ()
    since: int = 0


class Split(NamedTuple):
    """Scalars as the rows of a batch, its blocks, and the items of metadata that those need."""

    rest: Scalars
    blocks: list[Block]
    metadata: dict[bytes, bytes]
    copies: dict[tuple[int, int], _Copies]


class BlockWriter:
    """Of one attempt's file."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], _Copies] = {}
        self._seen: set[tuple[int, int]] = set()

    def split(self, scalars: Scalars, offset: int) -> Split:
        """For the batch at `offset`. Once that is stored, call `note`."""
        found = [each for each in _wide_puts(scalars) if self._is_worth_a_block(*each)]
        if not found and len(scalars.series) < WIDE:
            return Split(scalars, [], {}, {})
        blocks, tiles, metadata, copies = [], list[bytes](), {}, {}
        is_rest, is_named = np.ones(scalars.size, bool), _are_single(scalars.series).copy()
        for names, starts in found:
            rows = [slice(start, start + len(names.series)) for start in starts]
            for each in rows:
                is_rest[each] = False
            is_named[scalars.ids[rows[0]]] = False
            first = sum(map(len, tiles))
            block = _tiled(np.stack([scalars.values[each] for each in rows]), tiles)
            known = self._copies.get(names.key, _Copies())
            if len(known.offsets) < 2 or known.since > _NAMES_AGAIN * len(names.data):
                known = _Copies((offset, *known.offsets[:1]))
                metadata[_key_of(names.key)] = names.data
            copies[names.key] = replace(known, since=known.since + sum(block["sizes"]))
            place = {"names": names.key, "names_in": known.offsets, "at": first}
            blocks.append(place | block | {"puts": [_describe(scalars, e) for e in starts]})
        rest = scalars.take(np.flatnonzero(is_rest))
        is_named[rest.ids] = True
        metadata |= {TILES: b"".join(tiles)} if tiles else {}
        return Split(rest.only(is_named), blocks, metadata, copies)

    def note(self, split: Split) -> None:
        self._copies |= split.copies

    def _is_worth_a_block(self, names: _Names, starts: list[int]) -> bool:
        """Names that are other ones at each put would give a reader a layout for each."""
        if names.key in self._copies or names.key in self._seen or len(starts) > 1:
            return True
        if len(self._seen) > _REMEMBERED_LAYOUTS:
            self._seen.clear()
        self._seen.add(names.key)
        return len(self._copies) < _UNPROVEN_LAYOUTS


@remembered
def _are_single(series: tuple[Series, ...]) -> np.ndarray:
    """Such a series is named even with no value, for its new definition."""
    return np.array([not each.family for each in series], bool)


def _wide_puts(scalars: Scalars) -> Iterator[tuple[_Names, list[int]]]:
    """Each layout, with the rows at which its puts start."""
    if len(scalars.series) < (least := min(WIDE, _WIDE_OF_A_FAMILY)) or not scalars.size:
        return
    starts = runs(*[column.view(np.int64) for column in scalars.columns[2:]])
    sizes, found = np.diff(starts, append=scalars.size), defaultdict(list)
    for start, size in np.stack([starts, sizes], 1)[sizes >= least].tolist():
        if size >= WIDE or scalars.series[scalars.ids[start]].family:
            found[scalars.ids[start : start + size].astype(np.int32).tobytes()].append(start)
    known = _layouts_among(scalars.series) if found else {}
    if len(known) > _REMEMBERED_LAYOUTS:
        known.clear()
    for ids, own in found.items():
        if ids not in known:
            known[ids] = _stored(
                tuple([scalars.series[i] for i in np.frombuffer(ids, np.int32).tolist()])
            )
        if names := known[ids]:
            yield names, own


@remembered
def _layouts_among(series: tuple[Series, ...]) -> dict[bytes, _Names | None]:
    """By their ids, as far as they have been met."""
    return {}


@lru_cache(maxsize=8)
def _stored(series: tuple[Series, ...]) -> _Names | None:
    if len(set(names := [each.name for each in series])) < len(names):
        return None
    text = json.dumps([names, described(series)], separators=(",", ":")).encode()
    data = _CODEC.compress(text, asbytes=True)
    return _Names(series, data, (google_crc32c.value(data), len(text)))


def _key_of(key: Sequence[int]) -> bytes:
    return b"names-%08x" % key[0]


def _describe(scalars: Scalars, row: int) -> list[Any]:
    step, iteration, time, weight, x = (column[row].item() for column in scalars.columns[2:])
    when = None if iteration == UNKNOWN else iteration
    milliseconds = int(time * 1000) if math.isfinite(time) else 0
    return [row, step, when, milliseconds, weight, None if math.isnan(x) else x]


def _tiled(values: np.ndarray, tiles: list[bytes]) -> Block:
    """Adds to `tiles`. One is stored in single precision if that loses nothing."""
    width, columns = values.shape[1], max(_TILE_VALUES // len(values), _MIN_TILE_COLUMNS)
    with np.errstate(all="ignore"):
        singles = values.astype(np.float32)
        is_double = ((singles != values) & (values == values)).any(0)
    starts = np.arange(0, width, columns)
    are_double = np.logical_or.reduceat(is_double, starts).tolist()
    own = [
        _CODEC.compress((values if flag else singles)[:, at : at + columns].tobytes(), asbytes=True)
        for at, flag in zip(starts.tolist(), are_double, strict=True)
    ]
    tiles += own
    return {
        **{"width": width, "columns": columns, "sizes": [*map(len, own)]},
        "crc32c": [*map(google_crc32c.value, own)],
        "doubles": [place for place, flag in enumerate(are_double) if flag],
    }


class Layout:
    def __init__(self, series: tuple[Series, ...]) -> None:
        self.series = series

    @cached_property
    def by_name(self) -> dict[str, Series]:
        return {each.name: each for each in self.series}

    def among(self, names: Iterable[str]) -> tuple[Series, ...]:
        return tuple(filter(None, map(self.by_name.get, names)))

    def places_of(self, series: Iterable[Series]) -> np.ndarray:
        """Their columns."""
        return np.array([self.by_name[each.name].order for each in series]) - _AFTER_OTHER_NAMES


@lru_cache(maxsize=8)  # the attempts of a run, and the runs of a sweep, share theirs
def _layout_in(data: bytes, length: int) -> Layout:
    names, definitions = json.loads(_CODEC.decompress(data, length, asbytes=True))
    return Layout(series_of(names, definitions, _AFTER_OTHER_NAMES))


class Layouts:
    """Those of one attempt's file."""

    def __init__(self, path: Path, on_damage: Callable[[int, int], None]) -> None:
        self._path, self._on_damage = path, on_damage
        self._known: dict[tuple[int, ...], Layout] = {}

    def of(self, block: Block, at_hand: Mapping[bytes, bytes] | None = None) -> Layout | None:
        """`at_hand` is its batch's metadata. None if each copy of its names is damaged."""
        if (key := tuple(block["names"])) not in self._known:
            data = (at_hand or {}).get(_key_of(key))
            for offset in block["names_in"]:
                with suppress(RecordError):
                    data = data or stream.batch_at(self._path, offset)[1]["metadata"][_key_of(key)]
            if not data:
                self._on_damage(min(block["names_in"]), max(block["names_in"]) + 1)
                return None
            self._known[key] = _layout_in(data, key[1])
        return self._known[key]


def puts_of(blocks: Sequence[Block]) -> tuple[np.ndarray, Scalars]:
    """The row of its batch at which each put starts, and the puts as if each were one value."""
    rows, steps, whens, *others = zip(
        *[put for each in blocks for put in each["puts"]], strict=True
    )
    iterations = np.array([UNKNOWN if when is None else when for when in whens], np.int64)
    times, weights, xs = np.array(others, float)
    zeros = np.zeros(len(rows), np.int32), np.zeros(len(rows))
    puts = Scalars((), *zeros, np.array(steps, np.int64), iterations, times / 1000, weights, xs)
    return np.array(rows, np.int64), puts


def count_values(blocks: Sequence[Block]) -> int:
    return sum(each["width"] * len(each["puts"]) for each in blocks)


def other_rows(blocks: Sequence[Block], count: int) -> np.ndarray:
    """For each of a batch's own rows, its place among all of the batch's values."""
    rows = np.arange(count)
    if blocks:
        starts, widths = np.array(sorted((p[0], e["width"]) for e in blocks for p in e["puts"])).T
        passed = np.cumsum(np.append(0, widths))
        rows += passed[np.searchsorted(starts - passed[:-1], rows, "right")]
    return rows


def restored(rest: Scalars, details: dict[str, Any], layouts: Layouts) -> Scalars:
    """A batch's own rows and its blocks, in the order of their puts.

    The values of a block whose names are lost are of the series `NAMELESS`.
    """
    blocks, metadata = details["blocks"], details["metadata"]
    found = [layouts.of(each, metadata) for each in blocks]
    series, places = share(
        rest.series, *[each.series if each else _ONLY_NAMELESS for each in found]
    )
    size, rows = rest.size + count_values(blocks), other_rows(blocks, rest.size)
    whole = Scalars(series, *[np.empty(size, column.dtype) for column in rest.columns])  # type: ignore[arg-type]
    for column, own in zip(whole.columns, [places[0][rest.ids], *rest.columns[1:]], strict=True):
        column[rows] = own
    for block, ids in zip(blocks, places[1:], strict=True):
        (starts, puts), values = puts_of([block]), np.empty((len(block["puts"]), block["width"]))
        _read_tiles(block, 0, len(block["sizes"]), metadata[TILES][block["at"] :], values)
        for put, start in enumerate(starts.tolist()):
            fields = [ids, values[put], *(column[put] for column in puts.columns[2:])]
            for column, field in zip(whole.columns, fields, strict=True):
                column[start : start + block["width"]] = field
    return whole


def _read_tiles(block: Block, first: int, stop: int, data: bytes, into: np.ndarray) -> None:
    """`data` starts with the tile `first`, and so do the columns of `into`."""
    start, columns, doubles = 0, block["columns"], set(block["doubles"])
    for tile in range(first, stop):
        packed = data[start : (start := start + block["sizes"][tile])]
        if google_crc32c.value(packed) != block["crc32c"][tile]:
            raise RecordError("a tile is damaged")
        part = into[:, (tile - first) * columns : (tile - first + 1) * columns]
        size = 8 if tile in doubles else 4
        unpacked = _CODEC.decompress(packed, part.size * size, asbytes=True)
        part[:] = np.ndarray(part.shape, f"<f{size}", unpacked)


class Sheet:
    """All of an attempt's blocks that have one layout, as the index lists them.

    There, ``at`` counts from the start of the file, and ``first_row`` is that of the batch.

    Attributes:
        puts: each as if it were one value.
        is_kept: whether each was put before the iteration `until`.
        places: of each put's first value, among all of the attempt's.
    """

    def __init__(
        self,
        path: Path,
        layout: Layout,
        blocks: list[Block],
        until: int,
        on_damage: Callable[[int, int], None],
    ) -> None:
        self.layout, self._path, self._blocks, self._on_damage = layout, path, blocks, on_damage
        counts = [len(each["puts"]) for each in blocks]
        rows, self.puts = puts_of(blocks)
        self.is_kept = self.puts.clocks() < until
        self.places = rows + np.repeat([each["first_row"] for each in blocks], counts)
        self._owners = np.repeat(np.arange(len(blocks)), counts)
        self._firsts = np.cumsum([0, *counts]).tolist()
        self._type = np.float64 if any(each["doubles"] for each in blocks) else np.float32

    def values(self, is_wanted: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of those puts that aren't damaged, and their values in some columns."""
        with open_file(self._path, 0) as file:
            return self._read(file, np.flatnonzero(is_wanted), columns)

    def _read(
        self, file: Any, puts: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values, is_sound = np.empty((len(puts), len(columns)), self._type), np.ones(len(puts), bool)
        owners, low, high = self._owners[puts], int(columns.min()), int(columns.max())
        is_a_stretch = (np.diff(columns) == 1).all()
        bounds = [*runs(owners).tolist(), len(puts)]
        for start, stop in pairwise(bounds):
            block = self._blocks[owner := int(owners[start])]
            first, last, width = low // block["columns"], high // block["columns"], block["columns"]
            offset = file.seek(block["at"] + sum(block["sizes"][:first]))
            data = file.read(size := sum(block["sizes"][first : last + 1]))
            shape = len(block["puts"]), min((last + 1) * width, block["width"]) - first * width
            is_whole = is_a_stretch and shape == (stop - start, len(columns))
            tiles = values[start:stop] if is_whole else np.empty(shape, self._type)
            try:
                _read_tiles(block, first, last + 1, data, tiles)
            except RecordError:
                is_sound[start:stop] = False
                self._on_damage(offset, offset + size)
            if not is_whole:
                own = tiles[puts[start:stop] - self._firsts[owner]]
                values[start:stop] = own.take(columns - first * width, axis=1)
        return (puts, values) if is_sound.all() else (puts[is_sound], values[is_sound])

    def scalars(
        self, is_wanted: np.ndarray, series: tuple[Series, ...]
    ) -> tuple[Scalars, np.ndarray]:
        """With each value's place among all of the attempt's."""
        puts, values = self.values(is_wanted, columns := self.layout.places_of(series))
        ids = np.repeat(np.arange(len(columns), dtype=np.int32), len(puts))
        rows = self.puts.take(np.tile(puts, len(columns)))
        places = self.places[puts] + columns[:, None]
        return rows._replace(
            series=series, ids=ids, values=values.T.astype(float).ravel()
        ), places.ravel()
