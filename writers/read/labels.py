"""A run's tags and note, and whether it is hidden.

What the run was given comes first, and the user's changes lie over that, in a file of their own.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from writers.checks import check_tags
from writers.files import replacing
from writers.hollow import keepers
from writers.masking import mask_text
from writers.notices import logger

IN_A_RECORD, BESIDE_A_LOG = "labels.json", ".writers-labels.json"


class Labels(NamedTuple):
    tags: tuple[str, ...] = ()
    notes: str = ""
    hidden: bool = False


def _changes(path: Path) -> dict[str, dict[str, Any]]:
    """By the key of each run that the file is for."""
    try:
        found = json.loads(path.read_bytes())
        return {key: each | {"tags": dict(each.get("tags", {}))} for key, each in found.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged; mend or delete it ({error})") from None


def read(path: Path, key: str, given: Labels) -> Labels:
    try:
        changes = _changes(path).get(key, {"tags": {}})
    except (ValueError, OSError) as error:
        logger.warning(f"The run is shown without its labels: {error}")
        return given
    tags = dict.fromkeys(given.tags, True) | changes["tags"]
    notes, hidden = changes.get("notes", given.notes), changes.get("hidden", given.hidden)
    return Labels(tuple(tag for tag in tags if tags[tag]), mask_text(str(notes)), bool(hidden))


def change(
    path: Path,
    key: str,
    tag: Iterable[str],
    untag: Iterable[str],
    notes: str | None,
    hidden: bool | None,
) -> None:
    """What is None stays as it is."""
    tags = dict.fromkeys(untag, False) | dict.fromkeys(check_tags(tag), True)
    others = {"notes": notes and mask_text(notes), "hidden": hidden}
    every = _changes(path)
    own = every.setdefault(key, {"tags": {}})
    own["tags"] |= tags
    own |= {name: value for name, value in others.items() if value is not None}
    with replacing(path) as file:
        file.write(json.dumps(every, indent=1).encode())
    if keep := keepers.get(path.parent):
        keep(path)
