"""`open_run`: a storage with a run of its own, for any training loop."""

import sys
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from writers.bucket.opening import Hold, restore
from writers.bucket.store import Store
from writers.checks import check_tags, whole_number
from writers.config.build import build, check_all, folder_of, in_building_order
from writers.config.defaults import BUILT_IN_BACKENDS, WRITERS
from writers.config.forms import is_from_yacs, look_up, our_sections
from writers.config.settings import Settings, config_errors, stored_settings
from writers.delivery.backend import Backend
from writers.delivery.follower import Follower
from writers.delivery.outlet import Outlet
from writers.delivery.recorder import Recorder
from writers.delivery.worker import Worker
from writers.detectron2.shell import check_writers, configure, schedule_writers
from writers.detectron2.writer import EventWriter
from writers.events import current
from writers.events.clock import NEVER
from writers.files import PathLike, patiently
from writers.masking import mask_text
from writers.notices import logger
from writers.process import get_rank
from writers.read.sources import open_source
from writers.record import launched, layout
from writers.record.lock import is_held
from writers.registry import added_backends
from writers.run.alerts import watch_a_loop
from writers.run.folder import stored_config
from writers.run.join import guests_of_a_joiner
from writers.run.run import Output, Run
from writers.run.start import Start, plan_start
from writers.run.storage import RunStorage, close_left_open, run_of
from writers.urls import local_path, url_of

_WITH_NO_TRAINER = ("ALERTS", "SYSTEM_PERIOD", "NORM_PERIOD", "HISTOGRAM_PERIOD")
_START_WAIT_S = 10  # for a run that is starting, before a joiner gives up


def open_run(
    output_dir: PathLike,
    backends: Iterable[str | Backend | EventWriter] | None = None,
    period: int | None = None,
    start_iter: int = 0,
    *,
    cfg: Any = None,
    resume: bool = False,
    parent: PathLike | None = None,
    join: str | None = None,
    tags: Iterable[str] | str = (),
    notes: str = "",
) -> RunStorage:
    """Log to `output_dir`, a folder or a URL such as ``s3://bucket/run``, from any training loop::

        run = open_run("output/run", cfg=args, resume=True)
        for step in range(first_step, 1000):
            run.log({"loss": train_step()}, step=step)
        run.close()

    The run opens at its first use, or when a loader starts its workers. It is also a context
    manager, and an `EventStorage` with all the ``put_`` methods, whose `step` writes every `period`
    iterations.

    Args:
        backends: names as in ``WRITERS.BACKENDS``, and back ends or writers that you made. A URL
            among them gets a copy of the run.
        period: how many steps there are between writes. The default is 20.
        start_iter: past 0, the run in the folder is resumed from there. At 0, it moves to
            ``previous/``.
        cfg: a mapping, a yacs or OmegaConf config, a `Namespace` or a dataclass. It is saved with
            the run and shown in the dashboards. Its ``WRITERS`` and ``WANDB`` apply.
        resume: go on with the folder's run, if it has one. The steps that are trained again are
            hidden. Training from the start again is a new run.
        parent: another run's folder or URL. This run starts with its history before `start_iter`.
        join: a label, such as ``"eval"``, under which this process adds to the folder's run, while
            that trains or afterwards. The run keeps its status and config.
        tags, notes: for finding the run again, as with ``writers runs --where tag=baseline``. W&B
            gets them too.
    """
    options: dict[str, Any] = {"cfg": cfg, "resume": resume, "parent": parent, "join": join}
    options |= {"tags": tags, "notes": notes}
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
    defaults = {"WRITERS.BACKENDS": [n for n in WRITERS["BACKENDS"] if n != "console"]} | dict(
        defaults
    )
    storage = _make(folder, defaults, ranks, backend_options or {}, is_training, **options)
    run_of(storage, becomes_current=False).write_by_time()
    return storage


def check_options(options: Mapping[str, Any]) -> None:
    known = ("backends", "period", "start_iter", "cfg", "resume", "parent", "join", "tags", "notes")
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
    join: str | None = None,
    tags: Iterable[str] | str = (),
    notes: str = "",
) -> RunStorage:
    labels = {"tags": check_tags(tags), "notes": mask_text(str(notes or ""))}
    labels = {key: each for key, each in labels.items() if each}
    launched.make_way()
    own_writers, given = [], dict[str, Any]()
    if backends is not None:
        listed = [backends] if isinstance(backends, str | Backend) else list(backends)
        own_writers = check_writers(each for each in listed if not isinstance(each, str))
        given["WRITERS.BACKENDS"] = [each for each in listed if isinstance(each, str)]
    if period is not None:
        given["WRITERS.PERIOD"] = whole_number("period", period)
    folder = local_path(output_dir).absolute()
    if join is not None:
        if start_iter or resume or labels or parent is not None:
            raise ValueError(
                "a process that joins a run takes no start_iter, resume, parent, tags or notes"
            )
        return _join(folder, join, given, cfg, backend_options, own_writers)
    settings = Settings(cfg, defaults, given, str(output_dir))
    settings.backend_options, settings.labels = backend_options, labels
    settings.output_dir = str(folder)  # the working folder may change before the run opens
    if parent is not None and not settings.uses("record"):
        raise ValueError("a run with a parent needs the back end 'record', to hold that history")
    if is_training and (on := settings.monitors_that_are_on(but=_WITH_NO_TRAINER)):
        logger.warning(f"{on}: no effect here. That needs a trainer: the engine's or detectron2's.")
    close_left_open(folder.resolve())
    if url := settings.mirror or url_of(folder):
        Store(url)  # which refuses a URL whose package is missing
    if resume or start_iter:
        restore(folder, url)
    if parent is not None:
        restore(parent := local_path(parent), what="logs", is_needed=True)
    start = plan_start(folder, whole_number("start_iter", start_iter, 0), resume, parent)
    start = start._replace(is_undecided=start.is_undecided and settings.uses("record"))
    settings.may_only_score = start.is_undecided
    settings.unshared = {"wandb", "mlflow"} - sys.modules.keys()
    check_all(settings)
    if cfg is None and start.is_resume:
        settings.keep(patiently(partial(stored_config, folder)))
    return RunStorage(
        folder.resolve(), start.iteration, partial(_start, settings, own_writers, start, ranks)
    )


def _join(
    folder: Path,
    label: str,
    given: dict[str, Any],
    cfg: Any,
    backend_options: Mapping[str, dict[str, Any]],
    own_writers: list[Any],
) -> RunStorage:
    """It has the run's own settings and back ends. Those that it is given come on top."""
    if not (isinstance(label, str) and label):
        raise ValueError(f"join must be a label, such as 'eval', not {label!r}")
    restore(folder, what="logs", is_needed=True)
    deadline = time.monotonic() + _START_WAIT_S
    while not patiently(partial(layout.attempt_numbers, folder)):
        if not is_held(folder) or time.monotonic() > deadline:
            raise layout.RecordError(f"{folder} has no run with a record, so there is none to join")
        time.sleep(0.05)
    stored = patiently(partial(stored_config, folder))
    known = {"console", "record", *BUILT_IN_BACKENDS, *added_backends()}
    names = [*(look_up(stored, "WRITERS", "BACKENDS") or ()), *given.get("WRITERS.BACKENDS", ())]
    wanted = [n for n in names if n.lower() in known or n in given.get("WRITERS.BACKENDS", ())]
    own = our_sections(cfg) | given | {"WRITERS.BACKENDS": wanted}
    settings = Settings(stored_settings(stored), None, own, str(folder))
    settings.is_yacs, settings.backend_options = is_from_yacs(stored), dict(backend_options)
    if getattr(sys.modules.get("wandb"), "run", None):  # the user's, which is another
        settings.backend_options["wandb"] = {"given": {"reinit": "create_new"}}
    last = patiently(lambda: open_source(folder).next_step()) - 1
    return RunStorage(None, max(last, 0), partial(_start_to_join, settings, own_writers, label))


def _start_to_join(settings: Settings, own_writers: list[Any], label: str, run: Run) -> None:
    run.join, run.start_iter, folder = label, None, Path(settings.folder())
    run.start()
    run.clock.period, run.clock.follows_steps = settings.period, True
    current.push(run.storage)
    try:
        configure(run, settings.metrics, settings.max_backlog_mb)
        if get_rank() == 0:
            run.call_at_the_close(Hold(folder, None, "guest").begin(wants_a_number=True).close)
            for worker in [Recorder(folder, joins=True), *guests_of_a_joiner(folder, settings)]:
                run.add(Output(worker), worker.period or NEVER)
        _add_own_writers(run, settings, own_writers)
    except BaseException:
        run.close()
        raise
    finally:
        current.pop(run.storage)


def _start(
    settings: Settings, own_writers: list[Any], start: Start, ranks: str | None, run: Run
) -> None:
    run.start_iter, run.labels = start.point, settings.labels
    run.start(folder_of(settings, own_writers), ranks, start)
    run.clock.period = settings.period
    run.buffer.watch_periods = settings.monitors.NORM_PERIOD, settings.monitors.HISTOGRAM_PERIOD
    current.push(run.storage)  # a writer belongs to the storage that is current when it is made
    try:
        configure(run, settings.metrics, settings.max_backlog_mb)
        _add_outputs(run, settings, own_writers)
        if get_rank() == 0:
            watch_a_loop(run, settings.monitors, settings.notifies)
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
    _add_own_writers(run, settings, own_writers)


def _add_own_writers(run: Run, settings: Settings, own_writers: list[Any]) -> None:
    for own in own_writers:
        if not isinstance(own, Backend):
            schedule_writers(run, [own], usual=settings.period)
        elif get_rank() == 0:
            with config_errors():
                follower = Follower(
                    Outlet(own, type(own).__name__, settings.window, settings.rules())
                )
            run.add(Output(follower), settings.period)
