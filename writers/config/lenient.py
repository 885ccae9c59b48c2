"""Making a project's own yacs config read our two sections as people type them."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from yacs.config import CfgNode

from writers.config.merge import merge, merge_words

_OURS = ("WRITERS", "WANDB")


class _Lenient(CfgNode):
    """Every other key is merged by the project's own class, which is the second base."""

    def merge_from_list(self, cfg_list: Sequence[Any]) -> None:
        theirs: list[Any] = []
        for place in range(0, len(cfg_list), 2):
            pair = cfg_list[place : place + 2]
            section = str(pair[0]).partition(".")[0]
            if section in _OURS and section in self:
                merge_words(self, pair)
            else:
                theirs += pair
        with _as_their_class(self):
            self.merge_from_list(theirs)

    def merge_from_other_cfg(self, cfg_other: CfgNode) -> None:
        theirs = copy.deepcopy(cfg_other)
        ours = {key: theirs.pop(key) for key in _OURS if key in theirs and key in self}
        with _as_their_class(self):
            self.merge_from_other_cfg(theirs)
        merge(self, ours)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Lenient":
        clone: Any = dict.__new__(type(self))
        vars(clone).update(copy.deepcopy(vars(self), memo))
        dict.update(clone, {key: copy.deepcopy(value, memo) for key, value in self.items()})
        return clone

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A pickle, as in a checkpoint, has the project's class, and loads without this library."""
        return type(self).__bases__[1], (), vars(self), None, iter(self.items())


@contextmanager
def _as_their_class(cfg: _Lenient) -> Iterator[None]:
    """yacs makes a section of its root's class, and demands that the old one has that too."""
    kind = type(cfg)
    object.__setattr__(cfg, "__class__", kind.__bases__[1])
    try:
        yield
    finally:
        object.__setattr__(cfg, "__class__", kind)


def make_lenient(cfg: CfgNode) -> None:
    if not isinstance(cfg, _Lenient):
        kind: Any = type(cfg)
        object.__setattr__(cfg, "__class__", _lenient_form(kind))


@cache
def _lenient_form(kind: Any) -> type:
    return type(kind.__name__, (_Lenient, kind), {})
