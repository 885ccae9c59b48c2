"""`writers label`."""

import argparse

from writers.cli.tables import say
from writers.read import labels
from writers.read.find import Finder
from writers.read.sweep import QueryError, Sweep
from writers.urls import as_typed

HELP = "tag runs, give them a note, or hide them"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")
    add("--where", action="append", metavar="KEY=VALUE", help="only such runs; may be repeated")
    add("--tag", action="append", default=[], metavar="T", help="may be repeated")
    add("--untag", action="append", default=[], metavar="T", help="may be repeated")
    add("--note", metavar="TEXT", help="it replaces the last; '' removes that")
    hiding = parser.add_mutually_exclusive_group().add_argument
    hiding("--hide", action="store_const", const=True, help="leave it out of its folder's runs")
    hiding("--unhide", dest="hide", action="store_const", const=False)


def run(args: argparse.Namespace) -> None:
    found = Finder(args.runs, nested=False, hidden=True).look()
    try:
        for each in Sweep(found).where(args.where or []).runs:
            if args.tag or args.untag or args.note is not None or args.hide is not None:
                labels.change(*each.labels_place(), args.tag, args.untag, args.note, args.hide)
            tagged, notes, hidden = each.refresh().labels
            parts = [", ".join(tagged) or "no tags", notes, "hidden" * hidden]
            name = as_typed(each.stored.given) if each.stored.given.is_file() else each.name
            say(f"{name}: {'; '.join(filter(None, parts))}", indent="  ")
    except ValueError as error:
        raise QueryError(str(error)) from None
