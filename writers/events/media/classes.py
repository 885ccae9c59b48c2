"""The classes of boxes and masks: their ids, their names and their colours."""

import colorsys
import zlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from writers.events.snapshots import Snapshot, is_tensor

_BACKGROUND = ("", "background", "__background__", "_background_", "bg")
_GOLDEN = 0.618034  # steps of this size keep any few neighbouring hues far apart


class Class(NamedTuple):
    id: int | None  # None for a label that was given as text, and isn't among the class names
    name: str

    @property
    def colour(self) -> tuple[int, ...]:
        """It depends on nothing but the class, so it is the same in every image and attempt."""
        number = zlib.crc32(self.name.encode(errors="replace")) if self.id is None else self.id
        shade = colorsys.hsv_to_rgb(number * _GOLDEN % 1, (0.85, 0.6, 1)[number // 8 % 3], 1)
        return tuple(round(255 * part) for part in shade)


class Naming:
    """An image's `class_names`, and the label that marks pixels with no class."""

    def __init__(self, names: Any = None, ignore_label: int | None = 255) -> None:
        if not (ignore_label is None or isinstance(ignore_label, Integral)):
            raise TypeError(f"ignore_label must be a whole number or None, not {ignore_label!r}")
        self._names = {} if names is None else _by_id(names, "class_names")
        self._ids = {name: number for number, name in reversed(self._names.items())}
        self._ignored = ignore_label

    def with_names(self, names: Any, what: str) -> "Naming":
        return Naming(self._names | _by_id(names, what), self._ignored)

    @property
    def has_class_0(self) -> bool:
        """In a map of classes, 0 is the background unless it has another name."""
        return self._ignored != 0 and self._names.get(0, "").lower() not in _BACKGROUND

    def is_ignored(self, ids: np.ndarray) -> Any:
        """With no names, a map of only 0 and 255 is a binary mask."""
        is_binary = not self._names and np.isin(ids, (0, 255)).all()
        is_a_class = self._ignored == 255 and (255 in self._names or is_binary)
        return False if self._ignored is None or is_a_class else ids == self._ignored

    def of(self, label: Any) -> Class:
        if isinstance(label, int | float) and float(label).is_integer():
            return Class(int(label), self._names.get(int(label), str(int(label))))
        return Class(self._ids.get(str(label)), str(label))


class Classes:
    """The class of each of `count` boxes or masks. Labels are ids, on any device, or names."""

    def __init__(self, labels: Any, count: int, naming: Naming) -> None:
        if isinstance(labels, str | Mapping) or not hasattr(labels, "__len__"):
            raise TypeError(
                f"labels must be a list or an array, one for each box or mask, not {labels!r:.40}. "
                "A dict of names goes in class_names"
            )
        if len(labels) != count:
            raise ValueError(f"needs {count} labels, not {len(labels)}")
        self._naming = naming
        self.snapshots = (Snapshot(labels),) if is_tensor(labels) else ()
        self._labels = [] if self.snapshots else [_plain(each) for each in labels]

    def read(self) -> list[Class]:
        labels = self.snapshots[0].numpy().tolist() if self.snapshots else self._labels
        return [self._naming.of(each[0] if _is_single(each) else each) for each in labels]


def _is_single(label: Any) -> bool:
    return isinstance(label, list) and len(label) == 1


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _by_id(names: Any, what: str) -> dict[int, str]:
    names = _plain(names)
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise TypeError(f"{what} must be a list of names, or {{id: name}}, not {names!r:.40}")
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    try:
        return {int(number): str(_plain(name)) for number, name in pairs}
    except (TypeError, ValueError):
        raise TypeError(f"{what} must go from ids to names, unlike {names!r:.40}") from None
