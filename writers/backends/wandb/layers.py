"""An image's layers as W&B's overlays.

W&B has one table of class names for each key and layer, which the newest image replaces, and it
colours by the number. So a class keeps its number for the whole run, and each table only grows.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.media import overlays
from writers.events.media.base import Info
from writers.events.media.classes import Class
from writers.files import replacing

_BLANK, _OTHER = "background", "(other classes)"
_LAST = 255  # of a mask's numbers


class ClassNumbers:
    """They are kept in the file at `path`, for a resume."""

    def __init__(self, path: Path, warn_once: Callable[[Any, str], None]) -> None:
        self._path, self._warn_once = path, warn_once
        self._tables: dict[str, dict[str, int]] = {}
        self._has_changed = False
        with suppress(FileNotFoundError, ValueError):
            self._tables = json.loads(path.read_bytes())

    def overlays(self, key: str, info: Info) -> dict[str, Any]:
        """The arguments `boxes` and `masks` of `wandb.Image`."""
        boxes, masks = {}, {}
        for name, layer in overlays.layers_of(info).items():
            if "mask" in layer:
                masks[name or "masks"] = self._mask(key, layer)
            if layer.get("boxes"):
                boxes[name or "boxes"] = self._boxes(key, layer["boxes"])
        for kind, made in (("boxes", boxes), ("masks", masks)):
            table = self._tables.get(f"{kind} {key}", {})
            for each in made.values():
                each["class_labels"] = {number: name or "box" for name, number in table.items()}
        if self._has_changed:
            with replacing(self._path, "w", durable=False) as file:
                json.dump(self._tables, file)
            self._has_changed = False
        return {"boxes": boxes or None, "masks": masks or None}

    def _boxes(self, key: str, listed: list[Info]) -> dict[str, Any]:
        sides = "minX", "minY", "maxX", "maxY"
        data = [
            {
                "position": dict(zip(sides, map(float, box["corners"]), strict=True)),
                "domain": "pixel",
                "class_id": self._number(f"boxes {key}", overlays.box_class(box)),
                "box_caption": overlays.box_caption(box),
            }
            | ({} if box["score"] is None else {"scores": {"score": box["score"]}})
            for box in listed
        ]
        return {"box_data": data}

    def _mask(self, key: str, layer: Info) -> dict[str, Any]:
        table = f"masks {key}"
        blank = Class(_LAST if layer.get("has_class_0") else 0, _BLANK)
        numbers = np.full(256, self._number(table, blank, _LAST), np.uint8)
        for region, kind in overlays.mask_classes(layer).items():
            numbers[region] = self._number(table, kind, _LAST)
        return {"mask_data": numbers[overlays.mask_numbers(layer)]}

    def _number(self, name: str, kind: Class, last: int | None = None) -> int:
        """The class's own id, if that is free. One with no id gets the same under every key."""
        table = self._tables.setdefault(name, {})
        if kind.name not in table:
            if last and len(table) >= last and kind.name != _OTHER:
                key = name.partition(" ")[2]
                message = f"W&B's masks hold {last - 1} classes, so {key!r} shows the rest as one."
                self._warn_once((key, "classes"), message)
                return self._number(name, Class(None, _OTHER), last)
            taken = set(table.values())
            wanted = self._number("", Class(1, kind.name)) if kind.id is None else kind.id
            candidates = chain([wanted], range(1, last + 1) if last else count(1), [0])
            table[kind.name] = next(
                n for n in candidates if n not in taken and 0 <= n <= (last or n)
            )
            self._has_changed = True
        return table[kind.name]
