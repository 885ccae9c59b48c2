"""`wandb.init`: the real client starts its run, and ours follows what that has decided."""

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from writers import internals
from writers.adapters.wandb.relay import SUMMARY, Relay
from writers.adapters.wandb.tap import Tap, taps
from writers.backends.wandb.ledger import last_run
from writers.backends.wandb.start import start_as_asked
from writers.bucket.opening import restored
from writers.config.forms import SECTIONS, as_data
from writers.files import find, move
from writers.masking import mask_config
from writers.notices import describe, logger
from writers.process import acting_alone, get_rank
from writers.record import launched
from writers.record.layout import RecordError, attempt_numbers
from writers.record.lock import FolderInUse
from writers.record.marks import PEER
from writers.run.open_run import start_without_console
from writers.run.run import Run
from writers.run.storage import go_to
from writers.urls import local_path

_OUR_KEYS = {*SECTIONS, "OUTPUT_DIR"}  # which mean something in a run's config


def start(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    own: dict[str, Any] = {k: options.pop(k) for k in ("backends", "period") if k in options}
    log_dir, init = options.pop("log_dir", None), getattr(wandb.init, "unpatched", wandb.init)
    given = inspect.signature(wandb.init).bind(*arguments, **options).arguments
    given = {key: value for key, value in given.items() if value is not None}
    if given.get("mode") == "disabled" and not (own or log_dir):  # as on ranks that log nothing
        return init(**given)
    log_dir = local_path(log_dir) if log_dir else launched.folder_for()
    backends = own.get("backends", ["tensorboard", "wandb", "record"])
    own["backends"] = backends = [backends] if isinstance(backends, str) else list(backends)
    given |= {} if "wandb" in backends else {"mode": "disabled"}
    run_id = given.get("id") or os.environ.get("WANDB_RUN_ID")
    resume = given.get("resume") or os.environ.get("WANDB_RESUME")
    if log_dir and resume and not run_id:
        given = last_run(restored(log_dir)) | given
    real = _start_with_no_secret(given)
    if any(each.real is real for each in taps):
        return real
    root = Path(given.get("dir") or os.environ.get("WANDB_DIR") or ".", "runs")
    is_an_agents = real.id == os.environ.get("WANDB_RUN_ID")  # in a sweep, that beats `id`
    folder = Path(log_dir or root / (real.id if is_an_agents else run_id or real.id))
    if (rank := get_rank()) and (run_id or log_dir):  # every rank may have been given the same
        folder /= f"rank{rank}"
    own["resume"] = real.resumed or (resume or real.settings.resume or "never") != "never"
    if moment := real.settings.resume_from or real.settings.fork_from:
        is_a_fork = not real.settings.resume_from
        if not is_a_fork or attempt_numbers(root / moment.run):
            own |= {"start_iter": int(moment.value) + 1}
            own |= {"parent": root / moment.run} if is_a_fork else {}
    try:
        _follow(real, folder.expanduser().absolute(), own)
    except (OSError, RecordError) as error:
        logger.warning(f"This run goes to W&B alone. {describe(error)}")
    except BaseException:
        real.finish(exit_code=1)
        raise
    return real


def _start_with_no_secret(given: dict[str, Any]) -> Any:
    """W&B gets a config's secrets masked. The script reads them back as they were."""
    config = given.get("config")
    config = wandb.helper.parse_config(config) if isinstance(config, str) else config  # type: ignore[attr-defined]
    config = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    data = {key: as_data(value) for key, value in config.items()}
    masked = {k: v for k, v in mask_config(data).items() if repr(v) != repr(data[k])}
    real = start_as_asked(given | ({"config": dict(config) | masked} if masked else {}))
    kept = [key for key in masked if real.config.get(key) == masked[key]]
    internals.set_quietly(real.config, {key: data[key] for key in kept})
    return real


def _join(real: Any, folder: Path) -> None:
    """Another process has the same run open, as a training has while its evaluation starts."""
    storage = start_without_console(folder, {}, None, {"join": PEER})
    taps.append(tap := Tap(real, storage, folder, None, folder / f"wandb/ledger-{real.id}.jsonl"))
    tap.listen()


def _follow(real: Any, folder: Path, options: dict[str, Any]) -> None:
    config = as_data(dict(real.config))
    clashing = {key: config.pop(key) for key in list(config) if key.upper() in _OUR_KEYS}
    options |= {"tags": [tag.replace(",", " ") for tag in real.tags or ()], "notes": real.notes}
    relay = None if real.disabled else Relay(real, folder)
    if not relay:
        options["backends"] = [each for each in options["backends"] if each != "wandb"]
    defaults = {"WRITERS.WANDB.RULES": [{"when": {"Glob": f"{SUMMARY}*"}, "then": "Drop"}]}
    own: Any = {"wandb": {"made": relay}, "tensorboard": {"reserves_names": False}}
    with acting_alone():  # as in W&B, each process that calls `init` has a run
        try:
            storage = start_without_console(
                folder, defaults, None, options | {"cfg": config or None}, own
            )
        except BaseException as error:
            if relay:
                relay.abandon()
            if not isinstance(error, FolderInUse):
                raise
            return _join(real, folder)
    run, ledger = Run.of(storage), None
    resumes = run.start_iter is None
    if relay:
        for path in find(folder, "wandb/*") if run.previous else ():
            assert run.previous
            (run.previous / "wandb").mkdir(exist_ok=True)
            move(path, run.previous / "wandb" / path.name)
        ledger = relay.prepare()
        with suppress(OSError):  # by this, readers know the two folders for one run
            theirs = Path(real.dir).parent
            (folder / "wandb" / theirs.name).symlink_to(os.path.relpath(theirs, folder / "wandb"))
        if (ledger.first_row or 0) > storage.iter:  # the run was resumed on another machine
            go_to(storage, ledger.first_row)
    if clashing:
        storage.put_hparams(clashing)
    run.flush_before_saves()
    taps.append(tap := Tap(real, storage, folder, relay, ledger.path if ledger else None, resumes))
    tap.listen()
