"""How the ranks find each other's run.

The store may outlive an elastic restart, and the ranks may have opened different numbers of runs.
So nothing is counted. Rank 0 offers each of its open runs under a random name, and every other rank
takes an offer that it hasn't taken before.
"""

import json
import os
import re
import secrets
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

_CHOOSY_S = 0.5  # until an offer for a folder that is only like its own will do

_offers: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by label: the folder of each


class _Place:
    def __init__(self, store: Any, label: str) -> None:
        self._host = store  # rank 0's is the server, which must outlive the process group
        # A client of its own, since a wait of the training thread blocks one that they share.
        self._client, self._label = store.clone() if hasattr(store, "clone") else store, label
        self._board = self._under("offers")

    def _under(self, name: str) -> Any:
        prefixed = sys.modules["torch.distributed"].PrefixStore
        return complete(prefixed(f"writers/{self._label}/{name}", self._client))


class Offer(_Place):
    def __init__(self, store: Any, label: str, folder: str) -> None:
        super().__init__(store, label)
        self._name = secrets.token_hex(8)
        self.store = self._under(self._name)
        _offers[label][self._name] = folder
        self._board.set("open", json.dumps(_offers[label]))

    def withdraw(self) -> None:
        _offers[self._label].pop(self._name, None)
        with suppress(RuntimeError):  # the store has gone
            self._board.set("open", json.dumps(_offers[self._label]))


class Search(_Place):
    """
    Attributes:
        store: that of the offer which it has taken, if any.
        first_round: that of the ask which was there before, and may be a dead process's.
    """

    def __init__(self, store: Any, label: str, folder: str, rank: int) -> None:
        super().__init__(store, label)
        self._folder, self._rank, self._started = folder, rank, time.monotonic()
        self._name = ""
        self._tried: set[str] = set()
        self.store: Any = None
        self.first_round = 0

    def look(self) -> bool:
        """Take an offer, or a better one. Says whether it did."""
        offers = json.loads(self._board.get("open")) if self._board.check(["open"]) else {}
        names = [name for name, folder in offers.items() if folder == self._folder]
        if self._name not in offers and time.monotonic() > self._started + _CHOOSY_S:
            names = names or [n for n in offers if _likeness(offers[n]) == _likeness(self._folder)]
        for name in [] if self._name in names else reversed(names):
            if name not in self._tried and self._take(name):
                return True
        return False

    def _take(self, name: str) -> bool:
        store = self._under(name)
        self._tried.add(name)
        if store.add(f"{self._rank}/taken", 1) > 1:
            return False
        self.first_round = json.loads(store.get("ask"))[0] if store.check(["ask"]) else 0
        store.set(f"{self._rank}/here", "1")
        self._name, self.store = name, store
        return True


def _likeness(folder: str) -> str:
    """Ranks may put their number, the time or a random id in the name, and have other mounts."""
    return re.sub(r"[\da-f-]{8,}|\d+", "#", os.path.basename(folder))


def complete(store: Any) -> Any:
    """A store that has every call that the ranks need."""
    return store if hasattr(store, "check") and hasattr(store, "multi_get") else _OlderStore(store)


class _OlderStore:
    """Gives an older torch's store a `check` that doesn't wait, by a counter beside each key."""

    def __init__(self, store: Any) -> None:
        self._store, self.get, self.add = store, store.get, store.add

    def set(self, key: str, value: bytes | str) -> None:
        self._store.set(key, value)
        self._store.add(f"{key}/set", 1)

    def check(self, keys: list[str]) -> bool:
        return all(self._store.add(f"{key}/set", 0) for key in keys)

    def multi_get(self, keys: list[str]) -> list[bytes]:
        return list(map(self.get, keys))

    def delete_key(self, key: str) -> None:
        with suppress(RuntimeError):  # a store in a file may be unable to
            self._store.delete_key(key)
            self._store.delete_key(f"{key}/set")
