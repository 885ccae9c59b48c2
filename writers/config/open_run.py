"""`open_run`: a storage with a run of its own, for any training loop."""

from collections.abc import Iterable, Mapping
from typing import Any

from writers.checks import whole_number
from writers.compat.shell import check_writers, configure, schedule_writers
from writers.compat.writer import EventWriter
from writers.config.build import build, check_all, folder_of, in_building_order
from writers.config.defaults import get_cfg
from writers.config.merge import merge
from writers.config.settings import Settings, config_errors, look_up, plain
from writers.events import current
from writers.events.storage import EventStorage
from writers.files import PathLike
from writers.pipeline.backend import Backend
from writers.pipeline.feeder import Feeder
from writers.pipeline.worker import Worker
from writers.process import get_rank
from writers.run.run import Output, Run


def open_run(
    output_dir: PathLike,
    backends: Iterable[str | Backend | EventWriter] | None = None,
    period: int | None = None,
    start_iter: int = 0,
    *,
    cfg: Mapping[str, Any] | None = None,
) -> "RunStorage":
    """A storage whose `step` writes every `period` iterations, and whose exit closes the writers::

        with open_run("output/run") as storage:
            for batch in loader:
                storage.put_scalar("loss", train_step(batch))
                storage.step()

    Args:
        backends: names as in ``WRITERS.BACKENDS``, and back ends or writers that you made.
        period: how many iterations there are between writes. The default is 20.
        start_iter: past 0, the run in the folder is resumed. At 0, it moves to ``previous/``.
        cfg: a config to save with the run. Its ``WRITERS`` and ``WANDB`` apply.
    """
    ours = Settings(cfg or {}).cfg
    own_writers = []
    if backends is not None:
        given = [backends] if isinstance(backends, str | Backend) else list(backends)
        own_writers = [each for each in given if not isinstance(each, str)]
        merge(ours, {"WRITERS.BACKENDS": [each for each in given if isinstance(each, str)]})
    if period is not None:
        merge(ours, {"WRITERS.PERIOD": whole_number("period", period)})
    settings = Settings(_with_sections(cfg or {}, ours, OUTPUT_DIR=str(output_dir)))
    check_all(settings)
    return RunStorage(
        settings, check_writers(own_writers), whole_number("start_iter", start_iter, 0)
    )


def start_without_console(
    folder: PathLike, defaults: dict[str, Any], ranks: str | None, **options: Any
) -> Run:
    """For front ends and trainers, which print by themselves, and never step the storage.

    `options` are those of `open_run`.
    """
    given, cfg = options.pop("cfg", None) or {}, get_cfg()
    merge(cfg, {"WRITERS.BACKENDS": [name for name in cfg.WRITERS.BACKENDS if name != "console"]})
    merge(cfg, defaults)
    merge(cfg, {key: plain(look_up(given, key)) for key in ("WRITERS", "WANDB")})
    run = open_run(folder, cfg=_with_sections(given, cfg), **options)._start(ranks)  # noqa: SLF001
    run.write_by_time()
    return run


def _with_sections(cfg: Mapping[str, Any], ours: Any, **others: Any) -> dict[str, Any]:
    """`cfg`, with the ``WRITERS`` and ``WANDB`` of `ours`, in whatever case it spelled them."""
    sections = {"WRITERS": ours.WRITERS, "WANDB": ours.WANDB} | others
    return {
        key: plain(value) for key, value in cfg.items() if str(key).upper() not in sections
    } | sections


class RunStorage(EventStorage):
    """What `open_run` returns: an `EventStorage` that opens its run as its block is entered."""

    def __init__(self, settings: Settings, own_writers: list[Any], start_iter: int) -> None:
        super().__init__(start_iter)
        self._settings, self._own_writers = settings, own_writers
        self._run: Run | None = None

    def step(self) -> None:
        """Write, if a period ends with this iteration, and go on to the next."""
        if self._run is None:
            raise RuntimeError("use open_run as 'with open_run(...) as storage:'")
        self._run.write_due(self._buffer.iteration)
        self._buffer.iteration += 1

    def __enter__(self) -> "RunStorage":
        self._start("run")
        return super().__enter__()

    def __exit__(self, exc_type: Any, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(exc_type, error, traceback)
        if self._run:
            self._run.close()

    def _start(self, ranks: str | None) -> Run:
        if self._run is not None:
            raise RuntimeError("a run can be entered once; call open_run again")
        settings = self._settings
        run = Run.of(self).start(folder_of(settings, self._own_writers), ranks)
        run.schedule.period = settings.period
        current.push(self)  # a writer belongs to the storage that is current when it is made
        try:
            configure(run, settings.metrics, settings.max_backlog_mb)
            _add_outputs(run, settings, self._own_writers)
        except BaseException:
            run.close()
            raise
        finally:
            current.pop(self)
        self._run = run
        return run


def _add_outputs(run: Run, settings: Settings, own_writers: list[Any]) -> None:
    for section in in_building_order(settings) if get_rank() == 0 else ():
        built = build(settings, section)
        if isinstance(built, Worker):
            run.add(Output(built), section.period)
        else:
            schedule_writers(run, [built], section.period)
    for own in own_writers:
        if not isinstance(own, Backend):
            schedule_writers(run, [own], usual=settings.period)
        elif get_rank() == 0:
            with config_errors():
                feeder = Feeder(own, type(own).__name__, settings.window, settings.rules())
            run.add(Output(feeder), settings.period)
