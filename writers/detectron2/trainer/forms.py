"""The writers in a form that detectron2's own `PeriodicWriter` and storage accept."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from detectron2.utils import events as theirs

from writers.config.build import writers_from
from writers.config.forms import as_mapping, look_up
from writers.config.settings import Settings
from writers.config.wandb import name_by_folder
from writers.detectron2 import printer, writers
from writers.detectron2.shell import Binding, Shell, before_write, open_bindings
from writers.detectron2.trainer.storages import Mirror, their_stack
from writers.detectron2.writer import EventWriter
from writers.events import current
from writers.events.storage import EventStorage

_SETTINGS = "writers.settings"


class _Form(Shell, theirs.EventWriter):
    """On a storage of detectron2's, follows that storage's mirror."""


@before_write.register(_Form)
def _follow_theirs(writer: _Form, binding: Binding) -> None:
    stack = their_stack()
    if stack and not isinstance(stack[-1], EventStorage) and not _is_bound(binding):
        run = Mirror.of(stack[-1]).run
        # As when one of ours is entered: the first to write must not use up the others' events.
        for each in open_bindings():
            if isinstance(each.writer, _Form) and not _is_bound(each):
                each.move_to(run, for_good=False)
    if mirror := _mirror_of(binding):
        mirror.pull_and_tidy()


def _mirror_of(binding: Binding) -> Mirror | None:
    fetch = binding.run.fetch if binding.run else None
    return fetch if isinstance(fetch, Mirror) else None


def _is_bound(binding: Binding) -> bool:
    """Whether it follows a storage that is still open. One within that swallows events."""
    if mirror := _mirror_of(binding):
        return mirror.source() in their_stack()
    return binding.run is not None and current.is_open(binding.run.storage)


class JSONWriter(writers.JSONWriter, _Form):
    """`writers.JSONWriter`, for detectron2's own `PeriodicWriter` and storage."""


class TensorboardWriter(writers.TensorboardWriter, _Form):
    """`writers.TensorboardWriter`, for detectron2's own `PeriodicWriter` and storage."""


class WandbWriter(writers.WandbWriter, _Form):
    """`writers.WandbWriter`, for detectron2's own `PeriodicWriter` and storage."""


class CommonMetricPrinter(printer.CommonMetricPrinter, _Form):
    """`writers.CommonMetricPrinter`, for detectron2's own `PeriodicWriter` and storage."""


def read_settings(cfg: Any) -> Settings:
    """A LazyConfig's own period is the default."""
    period = look_up(as_mapping(cfg), "train", "log_period")
    return Settings(cfg, {"WRITERS.PERIOD": period} if period else None)


def build_writers(cfg: Mapping[str, Any]) -> list[EventWriter]:
    """The writers that ``cfg.WRITERS`` names. `cfg` may be a yacs config or a LazyConfig."""
    settings = name_by_folder(read_settings(cfg))
    built = [adapt(writer) for writer in writers_from(settings)]
    for writer in built:
        vars(writer)[_SETTINGS] = settings
    return built


def settings_of(listed: Iterable[Any]) -> Settings | None:
    """Those that `build_writers` has made any of these writers from."""
    return next(filter(None, (getattr(each, _SETTINGS, None) for each in listed)), None)


def adapt(writer: Any) -> Any:
    """Give a writer that already exists, of any background class, this form."""
    if isinstance(writer, Shell) and not isinstance(writer, _Form):
        kind: Any = type(writer)
        writer.__class__ = _form_of(kind)
    return writer


@cache
def _form_of(kind: Any) -> Any:
    known = {form.__bases__[0]: form for form in _Form.__subclasses__()}
    return known.get(kind) or type(kind.__name__, (kind, _Form), {})
