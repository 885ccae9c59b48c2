"""`writers sync`."""

import argparse
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from writers.bucket.opening import Hold
from writers.bucket.store import BucketError
from writers.bucket.tree import readable
from writers.checks import ConfigError
from writers.cli.mirroring import mirror
from writers.config import get_cfg
from writers.config.build import files_of
from writers.config.forms import is_from_yacs, look_up, our_sections, plain
from writers.config.merge import merge, merge_words
from writers.config.parse import read_file
from writers.config.settings import Settings, config_errors, stored_settings
from writers.delivery.guest import Guest
from writers.files import writable_folder
from writers.masking import mask_text
from writers.notices import Notices
from writers.read.configs import read_config
from writers.read.find import Finder, one_run
from writers.read.sources.kinds import DETECTRON2, WANDB
from writers.read.sources.stored import RECORD, Stored
from writers.read.stored_run import StoredRun
from writers.record import layout
from writers.record.facts import Ending, read_facts
from writers.record.source import Source
from writers.run.folder import move_aside
from writers.run.join import guest_for
from writers.urls import as_typed, as_url, local_path, url_of

HELP = "feed a back end from stored runs, adding only what it lacks"

_BACKENDS = "json, tensorboard, wandb, mlflow or a URL"
_GIVE_UP_AFTER_S = 5
_CLOSE_TIMEOUT_S = 3600
_LOOK_EVERY_S = 2  # for new runs
_UNSTATED = 2**53  # a period that nobody would give

_holds: dict[Guest, Hold] = {}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUNS", help="a run, or a folder of runs")
    add("--to", required=True, metavar="BACKEND", help=_BACKENDS)
    add("--follow", action="store_true", help="go on with live runs and new ones, until Ctrl-C")
    add("-o", "--output", metavar="FOLDER", help="where the back end's files go; default: RUNS")
    add("--config-file", metavar="FILE", help="WRITERS and WANDB to use over the run's own")
    add("opts", nargs="*", metavar="KEY VALUE", help="overrides, such as WANDB.PROJECT digits")


def run(args: argparse.Namespace) -> None:
    if (name := args.to.lower()) in ("console", "record"):
        raise ConfigError(f"--to {name}: a run can't be replayed into that; use {_BACKENDS}")
    if as_url(args.output):
        raise ConfigError("-o takes a local folder")
    if url := as_url(args.to):
        name, results = mask_text(url), [mirror(args.run, url, args.follow)]
    elif args.follow:
        return _follow(args)
    else:
        is_a_folder = (path := readable(args.run)).is_dir()
        found = Finder([path], nested=False, hidden=True).look() if is_a_folder else []
        runs = found if len(found) > 1 else [one_run(path)]
        results = [_sync(each, args, len(runs) > 1) for each in runs]
    if not all(results):
        raise SystemExit(f"error: {name} did not take everything. Mend the cause, and sync again.")


def _sync(found: StoredRun, args: argparse.Namespace, is_among_others: bool) -> bool:
    """Says whether the back end has everything now."""
    from rich.console import Console
    from rich.progress import Progress

    guest, name = _guest(found, args, is_among_others), args.to.lower()
    guest.resends = True
    console = Console(stderr=True, markup=False)
    with Progress(
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        task = progress.add_task(f"To {name}", total=1)
        guest.on_progress = lambda share: progress.update(task, completed=share)
        done, last_fine = guest.start_flush(), time.monotonic()
        while not done.wait(0.05) and time.monotonic() - last_fine < _GIVE_UP_AFTER_S:
            if guest.retry.error is None:
                last_fine = time.monotonic()
    if not _close([guest], _CLOSE_TIMEOUT_S if done.is_set() else _GIVE_UP_AFTER_S):
        return False
    news = f"is up to date: {guest.delivered:,} events added"
    news = "is being fed by the run's own process" if guest.is_fed else news
    print(f"{found.name}: " * is_among_others + f"{name} {news}.")
    return True


def _follow(args: argparse.Namespace) -> None:
    finder, notices = Finder([args.run], nested=False, patient=True, hidden=True), Notices()
    with config_errors():  # a mistake is refused now, though there may be no run yet
        _settings([], args, Path(args.run))[0].backend(args.to.lower(), "--to")
    guests: dict[Path, Guest] = {}
    print(f"Following the runs in {args.run}. Ctrl-C ends this.", flush=True)
    try:
        while True:
            for found in [each for each in finder.look() if each.folder not in guests]:
                if found.stored.tool == RECORD and not found.attempts:
                    continue  # it is starting, and its config is yet to come
                try:
                    guests[found.folder] = _guest(found, args, not finder.is_one_run)
                except (ConfigError, BucketError, OSError) as error:
                    notices.warn_once(found.folder, f"{found.name} is left out: {error}")
                else:
                    guests[found.folder].follow()
                    print(f"{found.name}: following.", flush=True)
            time.sleep(_LOOK_EVERY_S)
    except KeyboardInterrupt:
        if not _close(list(guests.values()), 60):
            raise SystemExit(f"error: {args.to} did not take everything.") from None


def _close(guests: list[Guest], timeout: float) -> bool:
    for guest in guests:
        guest.begin_close(Ending(), time.monotonic() + timeout)
    results = [guest.wait_until_closed() for guest in guests]
    return all([*results, *(_holds.pop(each).close() for each in guests if each in _holds)])


def _guest(found: StoredRun, args: argparse.Namespace, is_among_others: bool) -> Guest:
    """A run at a URL is fed in its working folder, which is then sent back."""
    if args.output or url_of(found.folder) or not (url := as_url(as_typed(found.folder))):
        return _local_guest(found, args, is_among_others)
    if found.stored.tool != RECORD or found.folder.parent.name == "previous":
        raise ConfigError(f"{url} can't be added to; name a folder for the files with -o FOLDER")
    with ExitStack() as stack:
        hold = stack.enter_context(closing(Hold(folder := local_path(url), None, "guest").begin()))
        guest = _local_guest(StoredRun(found.name, Stored(folder)).refresh(), args, is_among_others)
        if hold.shipper and args.to.lower() in ("json", "tensorboard"):
            guest.may_feed = hold.shipper.may_feed
        _holds[guest] = hold
        stack.pop_all()
    return guest


def _local_guest(found: StoredRun, args: argparse.Namespace, is_among_others: bool) -> Guest:
    folder, is_ours, name = found.folder, found.stored.tool == RECORD, args.to.lower()
    output = Path(args.output, found.name * is_among_others) if args.output else folder
    is_in_place = output.resolve() == folder.resolve()
    if is_in_place and (not found.is_latest or _would_hide(found.stored.tool, name)):
        raise ConfigError(
            f"the new log would hide the one in {folder}; give another with -o FOLDER"
        )

    def read_settings() -> tuple[Settings, bool]:
        # The user may have edited config.yaml, or it may be another program's.
        saved = read_config(layout.saved_config(folder)) if is_ours else found.read_config()
        settings = _settings([saved, _edited(folder / "config.yaml", saved)], args, output)
        if is_ours and not is_in_place:
            _make_room(writable_folder(output), folder, settings[0].backend(name, "--to").name)
        return settings

    own = StoredRun(found.name, Stored(found.stored.given), found.number)  # for the guest's thread

    def read() -> Source:
        own.stored.refresh()
        return own.stored.with_media(own.source)

    place = None if is_ours and is_in_place else writable_folder(output)
    guest = guest_for(folder, lambda: read_settings()[0], name, read, place)
    # Writers made by hand had no period, so their own writes are repeated.
    guest.period = guest.period if read_settings()[1] else None
    return guest


def _make_room(output: Path, run: Path, backend: str) -> None:
    """If the output has another run's events, as after a new start in the folder, they move."""
    started = (read_facts(run, n).get("started") for n in layout.attempt_numbers(run))
    identity, note = str(next(filter(None, started), "")), output / layout.sync_note(backend)
    if note.exists() and note.read_text() not in ("", identity):
        previous = move_aside(output, files_of(backend, output))
        print(f"{run} has a new run. What {output} had of the last is now in {previous}.")
    note.write_text(identity)


def _would_hide(tool: str, backend: str) -> bool:
    """Whether, in one folder, the back end's files would be read in the place of the tool's."""
    is_read = backend in ("json", "tensorboard") or (backend, tool) == ("wandb", WANDB)
    return is_read and tool not in (RECORD, DETECTRON2)


def _edited(path: Path, saved: dict[str, Any]) -> dict[str, Any]:
    """The file's ``WRITERS`` and ``WANDB``, if it has the first."""
    try:
        config = read_config(path)
    except layout.RecordError:
        return {}
    return config if config != saved and look_up(config, "WRITERS") else {}


def _settings(
    stored: list[dict[str, Any]], args: argparse.Namespace, output: Path
) -> tuple[Settings, bool]:
    """The run's own under the command's, and whether anybody has stated a period."""
    cfg, saved = get_cfg(), stored[0] if stored else {}
    cfg.WRITERS.PERIOD = _UNSTATED
    given = read_file(args.config_file) if args.config_file else []
    for layer in [*map(stored_settings, stored), *given]:
        merge(cfg, our_sections(layer))
    merge_words(cfg, args.opts)
    cfg.WRITERS.BACKENDS = []  # the run's own need not be installed here
    ours = {key: plain(cfg[key]) for key in ("WRITERS", "WANDB")}
    settings = Settings(saved | ours, output_dir=str(output))
    settings.is_yacs = is_from_yacs(saved)
    settings.backend_options = {"wandb": {"stays_online": True}}
    own_period = look_up(cfg.WRITERS, args.to, "PERIOD")
    return settings, own_period is not None or cfg.WRITERS.PERIOD != _UNSTATED
