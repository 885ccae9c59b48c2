"""The public API as plain data, and whether one description still honours another.

At a release, ``python -m tests.support.public_api > tests/fixtures/released-api.json`` in the
detectron2 environment, with the extras installed, takes in what has been added.
"""

import argparse
import importlib
import inspect
import json
import sys
import tempfile

import writers
from writers.cli import export, plot, show, sync, train

MODULES = [
    "writers",
    "writers.engine",
    "writers.engine.hooks",
    "writers.frontends",
    "writers.frontends.wandb",
    "writers.registry",
    "writers.testing",
    "writers.integrations.accelerate",
    "writers.integrations.lightning",
    "writers.integrations.transformers",
    "writers.integrations.detectron2",
]


def _parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        f"{p.kind.name} {p.name}" + f"={p.default!r}" * (p.default is not p.empty) for p in listed
    ]


def members(kind):
    """The public names that this library gives a class, in it or in a base class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("writers")]
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_")})


def _describe(name, value):
    found = {name: _parameters(value) if callable(value) else None}
    for member in members(value) if isinstance(value, type) else ():
        attribute = getattr(value, member)
        found[f"{name}.{member}"] = _parameters(attribute) if callable(attribute) else None
    return found


def describe_module(name):
    module, found = importlib.import_module(name), {}
    for each in module.__all__:
        found |= _describe(each, getattr(module, each))
    return found


def returned_classes():
    """Those of the objects that users are handed, and never make."""
    batches = []

    class Keeper(writers.BackgroundWriter):
        def write_batch(self, batch):
            batches.append(batch)

    with tempfile.TemporaryDirectory() as folder:
        with writers.open_run(folder, ["record", Keeper()]) as storage:
            storage.put_scalar("x", 1)
            storage.put_text("text", "")
        handed = {"open_run": storage, "history": storage.history("x"), "batch": batches[0]}
        handed |= {"media": batches[0].media[0], "read_run": writers.read_run(folder)}
    return {name: type(value) for name, value in handed.items()}


def describe_returned():
    found = {}
    for name, kind in returned_classes().items():
        found |= _describe(name, kind) | {name: None}
    return found


def describe_config():
    def flat(node, prefix):
        for key, value in node.items():
            is_section = isinstance(value, dict)
            yield from (
                flat(value, f"{prefix}{key}.") if is_section else [(prefix + key, repr(value))]
            )

    return dict(flat(writers.get_cfg(), ""))


def describe_flags():
    found = {}
    for command in (train, show, plot, export, sync):
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:  # noqa: SLF001
            for flag in action.option_strings or [action.dest]:
                found[f"{command.__name__.rpartition('.')[2]} {flag}"] = f"{action.required=}"
    found["export run"] = found["export runs"]  # nobody types a positional argument's name
    return found


PARTS = {"returned": describe_returned, "config": describe_config, "flags": describe_flags}


def describe(part):
    return PARTS[part]() if part in PARTS else describe_module(part)


def breaks(released, now):
    """What a program written against `released` could trip over."""
    gone = [f"{name} is gone" for name in released if name not in now]
    kept = {name: old for name, old in released.items() if name in now}
    changed = [name for name, old in kept.items() if not _still_works(old, now[name])]
    return gone + [f"{name} was {released[name]}, and is {now[name]}" for name in changed]


def _still_works(old, new):
    if not (isinstance(old, list) and isinstance(new, list)):
        return old == new or old is None
    positional = [each for each in old if each.startswith("POSITIONAL")]
    is_optional = all("=" in each or each.startswith("VAR") for each in new if each not in old)
    return new[: len(positional)] == positional and set(old) <= set(new) and is_optional


if __name__ == "__main__":
    json.dump(
        {part: describe(part) for part in sys.argv[1:] or [*MODULES, *PARTS]}, sys.stdout, indent=1
    )
