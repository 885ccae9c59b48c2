"""`open_run`: a storage with a run of its own, for any training loop."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from writers.checks import whole_number
from writers.compat.shell import check_writers, configure, schedule_writers
from writers.compat.writer import EventWriter
from writers.config.build import build, check_all, folder_of, in_building_order
from writers.config.defaults import WRITERS
from writers.config.run_storage import RunStorage, close_left_open, run_of
from writers.config.settings import Settings, config_errors
from writers.events import current
from writers.files import PathLike, is_url, patiently
from writers.notices import logger
from writers.pipeline.backend import Backend
from writers.pipeline.feeder import Feeder
from writers.pipeline.worker import Worker
from writers.process import get_rank
from writers.run.folder import stored_config
from writers.run.run import Output, Run
from writers.run.start import Start, plan_start


def open_run(
    output_dir: PathLike,
    backends: Iterable[str | Backend | EventWriter] | None = None,
    period: int | None = None,
    start_iter: int = 0,
    *,
    cfg: Any = None,
    resume: bool = False,
    parent: PathLike | None = None,
) -> RunStorage:
    """Log to the folder `output_dir`, from any training loop::

        run = open_run("output/run", cfg=args, resume=True)
        for step in range(first_step, 1000):
            run.log({"loss": train_step()}, step=step)
        run.close()

    The run opens at its first use. It is also a context manager, and an `EventStorage` with all
    the ``put_`` methods, whose `step` writes every `period` iterations.

    Args:
        backends: names as in ``WRITERS.BACKENDS``, and back ends or writers that you made.
        period: how many steps there are between writes. The default is 20.
        start_iter: past 0, the run in the folder is resumed from there. At 0, it moves to
            ``previous/``.
        cfg: a mapping, a yacs or OmegaConf config, a `Namespace` or a dataclass. It is saved with
            the run and shown in the dashboards. Its ``WRITERS`` and ``WANDB`` apply.
        resume: go on with the folder's run, if it has one. Steps that are logged again take the
            place of the earlier ones.
        parent: another run's folder. This run starts with its history before `start_iter`.
    """
    options: dict[str, Any] = {"cfg": cfg, "resume": resume, "parent": parent}
    return _make(output_dir, {}, "run", {}, True, backends, period, start_iter, **options)


def start_without_console(
    folder: PathLike,
    defaults: Mapping[str, Any],
    ranks: str | None,
    options: Mapping[str, Any],
    backend_options: Mapping[str, dict[str, Any]] | None = None,
    is_training: bool = True,
) -> RunStorage:
    """Open a run for a front end or a trainer, which prints by itself.

    The run doesn't become the current storage. `options` are the user's arguments for `open_run`.
    """
    check_options(options)
    quiet = {"WRITERS.BACKENDS": [name for name in WRITERS["BACKENDS"] if name != "console"]}
    defaults = quiet | dict(defaults)
    storage = _make(folder, defaults, ranks, backend_options or {}, is_training, **options)
    run_of(storage, becomes_current=False).write_by_time()
    return storage


def check_options(options: Mapping[str, Any]) -> None:
    known = ("backends", "period", "start_iter", "cfg", "resume", "parent")
    if unknown := [key for key in options if key not in known]:
        raise TypeError(f"unexpected argument {unknown[0]!r}; a run takes {', '.join(known)}")


def _make(
    output_dir: PathLike,
    defaults: Mapping[str, Any],
    ranks: str | None,
    backend_options: Mapping[str, dict[str, Any]],
    is_training: bool,
    /,
    backends: Iterable[str | Backend | EventWriter] | None = None,
    period: int | None = None,
    start_iter: int = 0,
    *,
    cfg: Any = None,
    resume: bool = False,
    parent: PathLike | None = None,
) -> RunStorage:
    if is_url(output_dir):
        raise ValueError(
            f"{output_dir} must be a local folder; only JSON and TensorBoard take a URL"
        )
    own_writers, given = [], dict[str, Any]()
    if backends is not None:
        listed = [backends] if isinstance(backends, str | Backend) else list(backends)
        own_writers = check_writers(each for each in listed if not isinstance(each, str))
        given["WRITERS.BACKENDS"] = [each for each in listed if isinstance(each, str)]
    if period is not None:
        given["WRITERS.PERIOD"] = whole_number("period", period)
    folder = Path(output_dir).expanduser().absolute()
    settings = Settings(cfg, defaults, given, str(output_dir))
    settings.backend_options = backend_options
    settings.output_dir = str(folder)  # the working folder may change before the run opens
    if parent is not None and not settings.uses("record"):
        raise ValueError("a run with a parent needs the back end 'record', to hold that history")
    if is_training and (on := settings.monitors_that_are_on()):
        logger.warning(f"{on}: no effect here. Monitors are hooks of the engine or of detectron2.")
    close_left_open(folder.resolve())
    start = plan_start(folder, whole_number("start_iter", start_iter, 0), resume, parent)
    check_all(settings)
    if cfg is None and start.is_resume:
        settings.keep(patiently(partial(stored_config, folder)))
    return RunStorage(
        folder.resolve(), start.iteration, partial(_start, settings, own_writers, start, ranks)
    )


def _start(
    settings: Settings, own_writers: list[Any], start: Start, ranks: str | None, run: Run
) -> None:
    run.start_iter = start.point
    run.start(folder_of(settings, own_writers), ranks, start)
    run.schedule.period = settings.period
    current.push(run.storage)  # a writer belongs to the storage that is current when it is made
    try:
        configure(run, settings.metrics, settings.max_backlog_mb)
        _add_outputs(run, settings, own_writers)
    except BaseException:
        run.close()
        raise
    finally:
        current.pop(run.storage)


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
