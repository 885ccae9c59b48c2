"""The puts of scalars. Each appends to a list and returns."""

import struct
import threading
import time
from collections.abc import Callable, Mapping
from math import inf, nan
from typing import Any, TypeVar

import numpy as np

from writers.checks import whole_number
from writers.events.feed import Feed
from writers.events.names import check_name, name_id
from writers.events.scalars import (
    ENTRY_BYTES,
    VALUE_BYTES,
    Number,
    is_host_number,
    pack_id,
    pack_value,
    to_number,
)
from writers.events.snapshots import Snapshot

T = TypeVar("T")

_now = time.time
_PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.int64})
_all_plain = _PLAIN.issuperset
_ONE = 1  # compared by identity: `==` would read a weight that is on a device
_ONE_VALUE_BYTES = ENTRY_BYTES + VALUE_BYTES
_MAX_LAYOUTS = 4096


class _Scope(threading.local):
    prefix = ""
    x: float | None = None  # set by a front end that knows its own position on the axis
    wall_time: float | None = None
    step: int | None = None


class ScalarPuts:
    """The first part of `EventStorage`."""

    def __init__(self, start_iter: int, max_history: int) -> None:
        self._feed = Feed(check_step(start_iter), whole_number("max_history", max_history))
        self._scope = _Scope()
        self._axis_values: dict[str, Number] = {}

    def put_scalar(
        self,
        name: str,
        value: Any,
        smoothing_hint: bool = True,
        cur_iter: int | None = None,
        weight: Any = 1,
    ) -> None:
        """Put a number, or a one-element array or tensor on any device.

        `smoothing_hint` says that the value is noisy, so dashboards show a median. `weight` counts
        in a mean, over time or across ranks.
        """
        feed = self._feed
        try:
            ids, hint = feed.plain[self._scope.prefix + name]
            if type(value) not in _PLAIN and is_host_number(value):
                value = value.item()
            is_plain = type(value) in _PLAIN and hint is smoothing_hint and weight is _ONE
            packed = pack_value(value) if is_plain else None
        except (KeyError, TypeError, struct.error):
            packed = None
        if packed:
            step = feed.step if cur_iter is None else check_step(cur_iter)
            feed.entries.append((ids, packed, step, _now(), 1.0, nan))
            feed.open_bytes += _ONE_VALUE_BYTES
            if feed.open_bytes > feed.cut_at_bytes:
                feed.cut("size")
        else:
            self._put_checked({check_name(name): value}, smoothing_hint, cur_iter, weight)

    def put_scalars(
        self, /, *, smoothing_hint: Any = True, cur_iter: Any = None, **kwargs: Any
    ) -> None:
        """Put several scalars: ``storage.put_scalars(loss=loss, accuracy=accuracy)``."""
        key = (self._scope.prefix, smoothing_hint, tuple(kwargs))
        feed = self._feed
        layout = feed.layouts.get(key)
        values = tuple(kwargs.values())
        if layout and _all_plain(map(type, values)):
            ids, pack, nbytes = layout
            step = feed.step if cur_iter is None else check_step(cur_iter)
            try:
                feed.entries.append((ids, pack(*values), step, _now(), 1.0, nan))
            except struct.error:
                pass  # an integer too large for a float, which the checked path names
            else:
                feed.open_bytes += nbytes
                if feed.open_bytes > feed.cut_at_bytes:
                    feed.cut("size")
                return
        self._put_checked(kwargs, smoothing_hint, cur_iter, 1)
        if kwargs and not layout:
            self._remember_layout(key)

    def _remember_layout(self, key: tuple[Any, ...]) -> None:
        prefix, _, names = key
        with self._feed.lock:
            if all(prefix + name in self._feed.plain for name in names):
                if len(self._feed.layouts) >= _MAX_LAYOUTS:
                    self._feed.layouts.clear()
                ids = b"".join([self._feed.plain[prefix + name][0] for name in names])
                nbytes = ENTRY_BYTES + VALUE_BYTES * len(names)
                self._feed.layouts[key] = ids, struct.Struct(f"={len(names)}d").pack, nbytes

    def _put_checked(
        self, values: Mapping[str, Any], hint: bool, cur_iter: int | None, weight: Any
    ) -> None:
        """The general path. It puts all of `values` or, if one is wrong, none."""
        feed, prefix, hint = self._feed, self._scope.prefix, bool(hint)
        step = self._step_of(cur_iter)
        numbers = {
            (full := prefix + name): checked("scalar", full, to_number, value)
            for name, value in values.items()
        }
        weight = checked("scalar", next(iter(numbers), ""), _weight, weight)
        new = [name for name in numbers if self._feed.plain.get(name, (b"", None))[1] is not hint]
        xs = self._admit(new, numbers, hint) if new else {}
        now = self._scope.wall_time or _now()
        for name, number in numbers.items():
            on_device = isinstance(number, Snapshot)
            x = xs.get(name, nan)
            if on_device or isinstance(weight, Snapshot) or isinstance(x, Snapshot):
                feed.uses_device = True
            packed = number if isinstance(number, Snapshot) else pack_value(number)
            feed.entries.append((pack_id(name_id(name)), packed, step, now, weight, x))
        self._grew(_ONE_VALUE_BYTES * len(numbers))

    def _admit(self, names: list[str], numbers: dict[str, Number], hint: bool) -> dict[str, Number]:
        """Check names that the fast paths don't know. Return the x of those that have an axis."""
        with self._feed.lock:
            definitions = self._feed.definitions
            axes = {name: definitions.of(check_name(name), hint).axis for name in names}
            for name, axis in axes.items():
                if name in definitions.axes:
                    self._axis_values[name] = numbers[name]
                elif axis is None:
                    self._feed.plain[name] = pack_id(name_id(name)), hint
            return {name: self._x(axis) for name, axis in axes.items() if axis}

    def _step_of(self, cur_iter: int | None) -> int:
        given = self._scope.step if cur_iter is None else cur_iter
        return self._feed.step if given is None else check_step(given)

    def _x(self, axis: str) -> Number:
        return self._axis_values.get(axis, nan) if self._scope.x is None else self._scope.x

    def _grew(self, nbytes: int) -> None:
        self._feed.open_bytes += nbytes
        if self._feed.open_bytes > self._feed.cut_at_bytes:
            self._feed.cut("size")


def checked(kind: str, name: str, make: Callable[..., T], *arguments: Any) -> T:
    """Call `make`, and put the event's name in its complaint."""
    try:
        return make(*arguments)
    except (TypeError, ValueError, OverflowError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Cannot put the {kind} {name!r}: {error}") from None


def _weight(value: Any) -> Number:
    weight = to_number(value)
    if isinstance(weight, float) and not 0 <= weight < inf:
        raise ValueError(f"its weight must be finite and not negative, not {value!r}")
    return weight


def check_step(value: Any) -> int:
    try:
        if not isinstance(value, str) and -(2**62) < (step := int(value)) < 2**62:
            return step
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"an iteration must be a whole number, not {value!r}")
