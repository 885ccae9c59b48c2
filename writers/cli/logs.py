"""`writers logs`."""

import argparse
import sys
import time
from contextlib import suppress

from writers.bucket.tree import catch_up, readable
from writers.hollow import open_file
from writers.read.attempts import training
from writers.read.find import one_run
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError
from writers.record import layout, output, setup

HELP = "print what a run's command has printed"

_LOOK_EVERY_S, _LAST_WORDS_S = 0.25, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--attempt", type=int, metavar="N", help="only this one, from 0")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-f", "--follow", action="store_true", help="go on until the run ends")
    add("--diff", action="store_true", help="its uncommitted changes, as git apply takes them")
    add("--stacks", action="store_true", help="where each thread was when it last hung")


def run(args: argparse.Namespace) -> None:
    if args.follow and not (folder := readable(args.run)).exists():
        print(f"Waiting for {args.run}.", file=sys.stderr)
        while not layout.attempt_numbers(folder):
            time.sleep(_LOOK_EVERY_S)
            catch_up(folder)
    found = one_run(args.run)
    numbers = [each["attempt"] for each in found.attempts]
    if args.attempt not in (None, *numbers):
        raise QueryError(f"{args.run} has no attempt {args.attempt}; it has {numbers}")
    if args.diff or args.stacks:
        last = [each["attempt"] for each in training(found.attempts)][-1:]
        return _print_a_file(found, last if args.attempt is None else [args.attempt], args)
    printed: dict[int, int] = {}
    last_alive = time.monotonic() if found.status == "running" else -_LAST_WORDS_S
    with suppress(KeyboardInterrupt):
        while args.follow and time.monotonic() < last_alive + _LAST_WORDS_S:
            _print_what_is_new(found, args.attempt, printed, False)
            time.sleep(_LOOK_EVERY_S)
            catch_up(found.folder)
            last_alive = time.monotonic() if found.refresh().status == "running" else last_alive
        _print_what_is_new(found, args.attempt, printed, True)
        if not printed:
            raise QueryError(f"{args.run} has no output. It is kept by: writers run -- COMMAND")


def _print_what_is_new(
    found: StoredRun, only: int | None, printed: dict[int, int], is_last: bool
) -> None:
    """A line that isn't ended, such as a progress bar's, waits for that or for the end."""
    attempts = training([each for each in found.attempts if only in (None, each["attempt"])])
    for each in attempts:
        if data := output.read(found.folder, number := each["attempt"]):
            if number not in printed and len(attempts) > 1:
                print(f"[Attempt {number}]")
            new, count = output.after(data, printed.get(number, 0))
            printed[number] = max(count, printed.get(number, 0))
            new = new if is_last else new[: new.rfind(b"\n") + 1]
            print(new.decode(errors="replace"), end="\n" * (new[-1:] not in b"\n"), flush=True)


def _print_a_file(found: StoredRun, numbers: list[int], args: argparse.Namespace) -> None:
    for number in numbers:
        if args.diff and (diff := setup.read(found.folder, number)["diff"]) is not None:
            return print(diff, end="")
        if args.stacks and (path := layout.side_file(found.folder, number, "stacks")).exists():
            with open_file(path) as file:
                return print(file.read().decode(errors="replace"), end="")
    cause = "wasn't started in a git repository" if args.diff else "has not been seen to hang"
    raise QueryError(f"{args.run} {cause}")
