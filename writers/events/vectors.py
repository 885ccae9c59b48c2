"""`put_vector`: many series for the cost of one put."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from writers.events.buffer import Buffer
from writers.events.entries import to_number
from writers.events.names import Series, check_name
from writers.events.shards import is_whole
from writers.events.snapshots import Snapshot, is_tensor, numeric, on_device, widened

_MIN_FAMILY = 8  # fewer values are shown one by one


class _Known(NamedTuple):
    labels: list[Any] | range
    names: list[str]
    ids: bytes
    series: Series | None  # of any member, unless they differ in their axis


def put_vector(
    buffer: Buffer,
    name: str,
    values: Any,
    labels: Iterable[Any] | None,
    step: int | None,
    fields: Mapping[str, Any] | None = None,
) -> None:
    """`fields` are those of its series, where `define` doesn't say."""
    data = _as_vector(values)
    labels = range(len(data)) if labels is None else _listed(labels)
    if len(labels) != len(data):
        raise ValueError(f"it has {len(data):,} values and {len(labels):,} labels")
    if not labels:
        return
    known = buffer.vectors.get(name)
    if known is None or known.labels != labels:
        known = buffer.vectors[name] = _admit(buffer, name, labels, fields or {})
    if known.series is None:
        buffer.add_scalars(dict(zip(known.names, map(to_number, data), strict=True)), True, step, 1)
    elif on_device(data):
        buffer.add_packed(known.ids, Snapshot(data), step, known.series)
    else:
        array = widened(data).resolve_neg().numpy() if is_tensor(data) else data
        buffer.add_packed(known.ids, array.astype(np.float64).tobytes(), step, known.series)


def _as_vector(values: Any) -> Any:
    if isinstance(values, list | tuple) and any(
        map(is_tensor, {type(e): e for e in values}.values())
    ):
        values = _stacked(values)
    if not is_whole(values):
        raise ValueError("each rank has only a part of this DTensor; put its full_tensor()")
    if (data := numeric(values)).ndim != 1:
        raise ValueError(f"needs one row of numbers, not shape {tuple(data.shape)}")
    return data


def _stacked(values: Any) -> Any:
    """With no copy between the host and a device, which would wait."""
    torch, parts = sys.modules["torch"], []
    if not all(map(is_whole, values)):
        raise ValueError("each rank has only a part of a DTensor here; put its full_tensor()")
    like = next((each for each in values if on_device(each)), None)
    if like is None:
        return np.array([*map(to_number, values)])
    for each in values:
        if not on_device(each):
            each = torch.full((), to_number(each), device=like.device)
        if each.numel() != 1:
            raise ValueError(f"needs one number in each tensor, not shape {tuple(each.shape)}")
        parts.append(widened(numeric(each)).reshape(()).to(like.device))
    return torch.stack(parts)


def _listed(labels: Any) -> list[Any] | range:
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must be a list, with one for each value, not {labels!r:.40}")
    if isinstance(labels, list | range):
        return labels
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def _admit(
    buffer: Buffer, name: str, labels: list[Any] | range, fields: Mapping[str, Any]
) -> _Known:
    buffer.catalog.check_room(len(labels), whole=True)
    names = [check_name(f"{name}/{label}") for label in labels]
    if len(set(names)) < len(names):
        seen: set[str] = set()
        twice = next(each for each in names if each in seen or seen.add(each))  # type: ignore[func-returns-value]
        raise ValueError(f"two of its labels give the name {twice!r}")
    is_a_family = fields or len(names) >= _MIN_FAMILY
    series = buffer.admit(names, True, {f"{name}/*": names} if is_a_family else {}, fields)
    ids = np.array([each.order for each in series], np.int32).tobytes()
    are_alike = len({each.axis for each in series}) == 1 and buffer.catalog.axes.isdisjoint(names)
    return _Known(labels[:], names, ids, series[0] if are_alike else None)
