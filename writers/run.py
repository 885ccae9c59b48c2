"""`open_run`: a storage, its writers and its folder, for any training loop."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

from writers.backends.group import WriterGroup
from writers.checks import whole_number
from writers.config.build import build_all, check_all
from writers.config.defaults import get_cfg
from writers.config.merge import merge
from writers.config.settings import Settings, look_up, plain
from writers.events import current
from writers.events.storage import EventStorage
from writers.events.writer import EventWriter
from writers.files import PathLike
from writers.folder import own_folder
from writers.ranks import across_ranks

T = TypeVar("T")


def open_run(
    output_dir: PathLike,
    backends: Iterable[str | EventWriter] | None = None,
    period: int | None = None,
    start_iter: int = 0,
    *,
    cfg: Mapping[str, Any] | None = None,
) -> "Run":
    """A storage whose `step` writes every `period` iterations, and whose exit closes the writers::

        with open_run("output/run") as storage:
            for batch in loader:
                storage.put_scalar("loss", train_step(batch))
                storage.step()

    Args:
        backends: names as in ``WRITERS.BACKENDS``, or writers that you made.
        start_iter: past 0, the run in the folder is resumed. At 0, it moves to ``previous/``.
        cfg: a config to save with the run. Its ``WRITERS`` and ``WANDB`` apply.
    """
    ours = Settings(cfg or {}).cfg
    own_writers = []
    if backends is not None:
        given = [backends] if isinstance(backends, str) else list(backends)
        own_writers = [each for each in given if not isinstance(each, str)]
        merge(ours, {"WRITERS.BACKENDS": [each for each in given if isinstance(each, str)]})
    if period is not None:
        merge(ours, {"WRITERS.PERIOD": whole_number("period", period)})
    settings = Settings(_with_sections(cfg or {}, ours, OUTPUT_DIR=str(output_dir)))
    check_all(settings)
    return Run(settings, own_writers, whole_number("start_iter", start_iter, 0))


def open_without_console(folder: PathLike, defaults: dict[str, Any], **options: Any) -> "Run":
    """For front ends and trainers that print by themselves. `options` are those of `open_run`."""
    given, cfg = options.pop("cfg", None) or {}, get_cfg()
    merge(cfg, {"WRITERS.BACKENDS": [name for name in cfg.WRITERS.BACKENDS if name != "console"]})
    merge(cfg, defaults)
    merge(cfg, {key: plain(look_up(given, key)) for key in ("WRITERS", "WANDB")})
    return open_run(folder, cfg=_with_sections(given, cfg), **options)


def _with_sections(cfg: Mapping[str, Any], ours: Any, **others: Any) -> dict[str, Any]:
    """`cfg`, with the ``WRITERS`` and ``WANDB`` of `ours`, in whatever case it spelled them."""
    sections = {"WRITERS": ours.WRITERS, "WANDB": ours.WANDB} | others
    return {
        key: plain(value) for key, value in cfg.items() if str(key).upper() not in sections
    } | sections


class Run(EventStorage):
    def __init__(self, settings: Settings, own_writers: list[Any], start_iter: int) -> None:
        super().__init__(start_iter)
        self._settings = settings
        self._own_writers = WriterGroup(own_writers).writers
        self._group: WriterGroup | None = None
        self._exit_stack = ExitStack()

    def step(self) -> None:
        if self._group is None:
            raise RuntimeError("use open_run as 'with open_run(...) as storage:'")
        self._group.write_due(self._feed.step)
        self._feed.step += 1

    def __enter__(self) -> "Run":
        self._open()
        return super().__enter__()

    def __exit__(self, exc_type: Any, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(exc_type, error, traceback)
        self._close()

    def _open(self, reduce_ranks: bool = True) -> None:
        """Claim the folder and make the writers. Front ends do this without entering."""
        if self._group is not None:
            raise RuntimeError("a run can be entered once; call open_run again")
        settings = self._settings
        with ExitStack() as stack:
            stack.enter_context(own_folder(settings.folder(), self.iter > 0, settings.source))
            if reduce_ranks:
                stack.enter_context(across_ranks(self._feed, "run"))
            writers = [*self._as_current(lambda: build_all(settings)), *self._own_writers]
            self._group = WriterGroup(writers, default_period=settings.period)
            stack.callback(self._as_current, self._group.close)
            self._group.adopt(self._feed)
            self._exit_stack = stack.pop_all()

    def _write(self, wait: bool = False) -> None:
        if self._group:
            self._as_current(self._group.write_all)
            if wait:
                self._group.flush()

    def _close(self) -> None:
        self._exit_stack.close()

    def _as_current(self, action: Callable[[], T]) -> T:
        """A writer belongs to the current storage, and a hand-written one reads from it."""
        current.stack.append(self)
        try:
            return action()
        finally:
            current.stack.pop()
