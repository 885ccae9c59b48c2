"""Which storage is current, and which writers wait for the next one."""

from typing import TYPE_CHECKING

from writers.events.feed import Subscriber
from writers.locks import in_forked_children

if TYPE_CHECKING:
    from writers.events.storage import EventStorage

stack: list["EventStorage"] = []
waiting: list[Subscriber] = []
in_forked_children(waiting.clear)


class NoStorageError(RuntimeError, AssertionError):
    """Also an `AssertionError`, which code written for detectron2 catches."""


def get_event_storage() -> "EventStorage":
    """The storage of the innermost ``with`` block."""
    if not stack:
        raise NoStorageError(
            "get_event_storage() has to be called inside a 'with EventStorage(...)' context!"
        )
    return stack[-1]


def has_event_storage() -> bool:
    return bool(stack)
