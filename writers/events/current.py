"""Which storage is current.

Each thread and asyncio task has its own stack of the storages that it has entered. One that has
entered none gets the newest storage of the process, as detectron2's metric thread needs.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from writers.events.storage import EventStorage


class Follower(Protocol):
    """A writer that wants to hear of the storages that its thread or task enters."""

    @property
    def is_closed(self) -> bool: ...

    def storage_entered(self, storage: "EventStorage") -> None: ...


_open: list["EventStorage"] = []  # of all threads, oldest first
_entered_here: ContextVar[tuple["EventStorage", ...]] = ContextVar("entered", default=())
_followers: ContextVar[tuple[Follower, ...]] = ContextVar("followers", default=())


class NoStorageError(RuntimeError, AssertionError):
    """Also an `AssertionError`, which code written for detectron2 catches."""


def get_event_storage() -> "EventStorage":
    """The storage of the innermost ``with`` block, for code that isn't handed one::

        def forward(self, batch):
            get_event_storage().put_scalar("anchors", count)

    A thread or task that has entered no storage gets the one that was entered last. With none at
    all, this raises an `AssertionError`, as detectron2's does.
    """
    if storage := entered_here() or next(iter(_open[-1:]), None):
        return storage
    raise NoStorageError(
        "get_event_storage() has to be called inside a 'with EventStorage(...)' context!"
    )


def has_event_storage() -> bool:
    """Whether `get_event_storage` would find one."""
    return bool(_open)


def entered_here() -> "EventStorage | None":
    """The innermost open storage that this thread or task has entered itself."""
    return next((each for each in reversed(_entered_here.get()) if each in _open), None)


def is_open(storage: "EventStorage") -> bool:
    return storage in _open


def push(storage: "EventStorage") -> None:
    _open.append(storage)
    _entered_here.set((*_entered_here.get(), storage))


def pop(storage: "EventStorage") -> None:
    _open.remove(storage)
    stack = _entered_here.get()
    if stack and stack[-1] is storage:
        stack = stack[:-1]
    _entered_here.set(tuple(each for each in stack if each in _open))


def followers() -> list[Follower]:
    return [each for each in _followers.get() if not each.is_closed]


def add_follower(follower: Follower) -> None:
    _followers.set((*[each for each in followers() if each is not follower], follower))
