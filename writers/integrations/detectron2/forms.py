"""The writers in a form that detectron2's own `PeriodicWriter` and storage accept."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from detectron2.utils import events as theirs

from writers import config, shutdown
from writers.backends import console, json
from writers.backends.queued import QueuedWriter
from writers.backends.tensorboard import writer as tensorboard
from writers.backends.wandb import writer as wandb
from writers.events import current
from writers.events.storage import EventStorage
from writers.events.writer import EventWriter
from writers.integrations.detectron2.storages import Mirror, their_stack


class _Form(QueuedWriter, theirs.EventWriter):
    """On a storage of detectron2's, follows that storage's mirror."""

    _mirror: Mirror | None = None

    def _before_write(self) -> None:
        stack = their_stack()
        if stack and not isinstance(stack[-1], EventStorage) and not self._is_bound():
            mirror = Mirror.of(stack[-1])
            # As when one of ours is entered: the first to write must not claim the others' events.
            for writer in shutdown.open_writers():
                if isinstance(writer, _Form) and writer._delivery and not writer._is_bound():
                    writer._delivery.follow(mirror.storage._feed)
                    writer._mirror = mirror
        if self._mirror:
            self._mirror.pull_and_tidy()

    def _is_bound(self) -> bool:
        """Whether it follows a storage that is still open. One within that swallows events."""
        origin = self._delivery.origin if self._delivery else None
        if self._mirror and self._mirror.source() in their_stack():
            return True
        return origin is not None and any(each._feed is origin.feed for each in current.stack)


class JSONWriter(json.JSONWriter, _Form):
    pass


class TensorboardWriter(tensorboard.TensorboardWriter, _Form):
    pass


class WandbWriter(wandb.WandbWriter, _Form):
    pass


class CommonMetricPrinter(console.CommonMetricPrinter, _Form):
    pass


def build_writers(cfg: Mapping[str, Any]) -> list[EventWriter]:
    """The writers that ``cfg.WRITERS`` names. `cfg` may be a yacs config or a LazyConfig."""
    return [adapt(writer) for writer in config.build_writers(cfg)]


def adapt(writer: Any) -> Any:
    """Give a writer that already exists, of any background class, this form."""
    if isinstance(writer, QueuedWriter) and not isinstance(writer, _Form):
        kind: Any = type(writer)
        writer.__class__ = _form_of(kind)
    return writer


@cache
def _form_of(kind: Any) -> Any:
    known = {form.__bases__[0]: form for form in _Form.__subclasses__()}
    return known.get(kind) or type(kind.__name__, (kind, _Form), {})
