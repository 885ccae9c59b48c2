"""Which rank hangs: each says where its main thread is, and the odd ones out are named."""

import json
import os
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Collection
from typing import Any

_PATIENCE_S = 3.0
_WAITS_FOR_OTHERS = tuple(
    os.path.join("torch", part)
    for part in ("distributed", "autograd", os.path.join("nn", "parallel"))
)


def listed(ranks: Collection[int]) -> str:
    return "Rank " + ", ".join(map(str, sorted(ranks)[:20])) + " and more" * (len(ranks) > 20)


def _here(iteration: int) -> list[Any]:
    """The iteration, the newest line that is of no installed package, and whether it waits."""
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])  # noqa: SLF001
    installed = sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__))
    own = [each for each in stack if not each.filename.startswith(installed)] or stack
    place = f"{os.path.basename(own[-1].filename)}:{own[-1].lineno}, in {own[-1].name}"
    return [iteration, place, any(part in stack[-1].filename for part in _WAITS_FOR_OTHERS)]


def answer(store: Any, rank: int, iteration: int) -> None:
    """On another rank, every second or so."""
    if store.check(["where"]):
        store.set(f"{rank}/where", json.dumps(_here(iteration)))


def ask(store: Any, ranks: Collection[int], iteration: int) -> str:
    """On rank 0. Returns sentences."""
    keys, deadline = {rank: f"{rank}/where" for rank in ranks}, time.monotonic() + _PATIENCE_S
    store.set("where", "1")
    while keys and not store.check([*keys.values()]) and time.monotonic() < deadline:
        time.sleep(0.05)
    store.delete_key("where")
    groups, silent = defaultdict(list), []
    groups[tuple(_here(iteration))].append(0)
    for rank, key in keys.items():
        if store.check([key]):
            groups[tuple(json.loads(store.get(key)))].append(rank)
            store.delete_key(key)
        else:
            silent.append(rank)
    lines = [f"{listed(silent)} doesn't answer."] * bool(silent)
    odd_first = sorted(groups.items(), key=lambda each: (each[0][2], len(each[1]), each[0][0]))
    for (step, place, waits), own in odd_first[:3]:
        verb = "waits for the others" if waits else "is"
        lines.append(f"{listed(own)} {verb} at {place}, at step {step}.")
    return " ".join(lines)
