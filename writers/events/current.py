"""Which storage is current.

Each thread and asyncio task has its own stack of the storages that it has entered. One that has
entered none gets the newest storage of the process, as detectron2's metric thread needs.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from writers.events.compiling import never_traced
from writers.locks import Lock

if TYPE_CHECKING:
    from writers.events.storage import EventStorage


class Follower(Protocol):
    """A writer that wants to hear of the storages that are entered, by its own thread or others."""

    @property
    def is_closed(self) -> bool: ...

    def storage_entered(self, storage: "EventStorage") -> None: ...

    def storage_entered_elsewhere(self, storage: "EventStorage") -> None: ...


_open: list["EventStorage"] = []  # of all threads, oldest first
_entered_here: ContextVar[tuple["EventStorage", ...]] = ContextVar("entered", default=())
_followers: ContextVar[tuple[Follower, ...]] = ContextVar("followers", default=())
_all_followers: "WeakSet[Follower]" = WeakSet()
_lock = Lock()


class NoStorageError(RuntimeError, AssertionError):
    """Also an `AssertionError`, which code written for detectron2 catches."""


@never_traced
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


def announce(storage: "EventStorage") -> None:
    """Tell the followers that this thread or task has entered a storage."""
    with _lock:
        everyone, own = list(_all_followers), _followers.get()
    for follower in own:
        if not follower.is_closed:
            follower.storage_entered(storage)
    for follower in everyone:
        if not follower.is_closed and follower not in own:
            follower.storage_entered_elsewhere(storage)


def add_follower(follower: Follower) -> None:
    others = [each for each in _followers.get() if not each.is_closed and each is not follower]
    _followers.set((*others, follower))
    with _lock:
        _all_followers.add(follower)
