"""For trainers that hand a logger whatever their user gave them, and must not be stopped by it."""

import math
from collections.abc import Mapping
from typing import Any

from writers.events.names import flatten
from writers.events.snapshots import is_a, numeric
from writers.events.storage import EventStorage, buffer_of
from writers.run.storage import put_values

_MAX_LISTED = 32  # numbers that are each a scalar, rather than one histogram


def put_anything(storage: EventStorage, values: Mapping[str, Any], step: int) -> None:
    """What `put_values` refuses is put as the nearest thing that it takes, and at worst as text."""
    for name, value in flatten(values, "/").items():
        try:
            _put(storage, name, value, step)
        except (TypeError, ValueError) as error:
            message = f"{name!r} is logged as text. {error}"
            buffer_of(storage).notices.warn_once((name, "text"), message)
            storage.put_text(f"{name}/text", f"{value!r:.100000}", cur_iter=step)


def _put(storage: EventStorage, name: str, value: Any, step: int) -> None:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if items and all(is_a(each, "wandb", "Image") for each in items):
        storage.put_images(name, [each.image for each in items], cur_iter=step)
    elif is_a(value, "wandb", "Table"):
        storage.put_table(name, value.get_dataframe(), step)
    elif len(items) > _MAX_LISTED:
        storage.put_histogram(name, value, cur_iter=step)
    elif isinstance(value, list | tuple):
        put_anything(storage, {f"{name}/{n}": each for n, each in enumerate(items)}, step)
    elif (size := math.prod(getattr(value, "shape", ()))) > 1 and not is_a(
        value, "pandas", "DataFrame"
    ):
        if size > _MAX_LISTED:
            return storage.put_histogram(name, value, cur_iter=step)
        _put(storage, name, list(numeric(value).reshape(-1)), step)
    else:
        put_values(storage, {name: value}, step)
