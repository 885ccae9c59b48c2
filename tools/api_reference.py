"""Write docs/reference/api.md from the docstrings of the public names: ``make docs``."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/api.md"
MODULES = [
    "writers",
    "writers.engine",
    "writers.frontends",
    "writers.frontends.wandb",
    "writers.integrations.detectron2",
    "writers.integrations.lightning",
    "writers.integrations.transformers",
    "writers.integrations.accelerate",
    "writers.integrations.mmengine",
    "writers.registry",
    "writers.testing",
]
RETURNED = {  # a function's entry has the methods of what it returns
    "open_run": "writers.run.storage.RunStorage",
    "read_run": "writers.read.api.RecordedRun",
    "read_runs": "writers.read.api.RecordedRuns",
}
HEAD = """# API

These modules' names are the public API. Every other module is private. `make docs` writes this
page from the docstrings, which `help()` shows too.
"""


def markdown(docstring: str) -> str:
    parts = re.split(r":(?<=::)\n\n((?: {4}.*\n*)+)", docstring)  # prose and examples, in turns
    parts[1::2] = [f"\n\n```py\n{textwrap.dedent(code).strip()}\n```\n\n" for code in parts[1::2]]
    parts[::2] = map(prose, parts[::2])
    return "".join(parts).strip()


def prose(text: str) -> str:
    text = text.replace("Args:\n", "").replace("Attributes:\n", "Attributes:\n\n")
    text = re.sub(r"^ {4}(\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(r"\n {4,}", "\n  ", text).replace("``", "`")


def text_of(thing: Any) -> str:
    return markdown(thing.docstring.value) if thing.docstring else ""


def call_of(name: str, function: Any) -> str:
    """As it is written, less its annotations."""
    nodes = ast.walk(ast.parse(textwrap.dedent(function.source)))
    arguments = next(each for each in nodes if isinstance(each, ast.arguments))
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    text = re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(arguments))
    for default in [each.default for each in function.parameters]:
        if (path := getattr(default, "canonical_path", "")).startswith("writers."):
            text = text.replace(str(default), str(function.modules_collection[path].value))
    return f"`{name}({text})`"


def methods(thing: Any, shown: set[str], public: list[str]) -> Iterator[str]:
    """Those with a docstring, less those that another entry has."""
    for member in thing.all_members.values() if thing.is_class else ():
        member = member.final_target if member.is_alias else member
        is_inherited = member.parent is not thing and member.parent.name in public
        if member.docstring and not (member.name[0] == "_" or is_inherited or member.path in shown):
            shown.add(member.path)
            head = call_of(member.name, member) if member.is_function else f"`{member.name}`"
            yield f"**{head}** {text_of(member)}"


def page() -> str:
    package = griffe.load("writers", search_paths=[ROOT], allow_inspection=False)
    parts, shown = [HEAD.strip()], set[str]()
    for path in MODULES:
        module, others = package.modules_collection[path], []
        parts += [f"## {path}", text_of(module)]
        for name in (public := [*map(str, module.exports)]):
            thing = module.members.get(name)
            thing = thing.final_target if thing is not None and thing.is_alias else thing
            if thing is None or thing.path in shown or not thing.docstring:
                others.append(f"`{name}`")
            elif not thing.is_module:
                function = thing.all_members.get("__init__") if thing.is_class else thing
                parts += [f"### {name}", function and call_of(name, function), text_of(thing)]
                kind = package.modules_collection[RETURNED.get(name, thing.path)]
                parts += methods(kind, shown, public)
                shown.add(thing.path)
        parts += [f"The module also has {', '.join(others)}."] if others else []
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
