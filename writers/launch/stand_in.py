"""The run that the launcher makes for a command which opens none."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.masking import mask_command
from writers.record import launched, setup
from writers.record.facts import Facts
from writers.record.launched import Begun
from writers.record.lock import is_held


class Command(NamedTuple):
    """`launch` is the folder of `launched`, and `folder` is the user's ``--dir``."""

    launch: str
    words: list[str]
    pid: int
    started: float
    folder: str | None


def is_left_to_us(command: Command) -> bool:
    """A command that names the folder may refuse one that is there, as `os.makedirs` does."""
    texts = list(command.words)
    for word in [each for each in command.words if each.endswith((".py", ".sh", ".yaml", ".yml"))]:
        with suppress(OSError):
            texts.append(Path(word).read_text(errors="replace"))
    name = re.escape(Path(command.folder or "").name)
    return bool(name) and not re.search(rf"""(^|[/="']){name}($|[/"'])""", "\n".join(texts), re.M)


def make(command: Command, has_ended: bool = False) -> None:
    """Unless there is one, or the command is opening a run."""
    launch = Path(command.launch)
    scripts = [Path(word).stem for word in command.words if word.endswith((".py", ".sh"))]
    when = time.strftime("%b%d_%H-%M-%S", time.localtime(command.started))
    name = f"{when}_{[*scripts, Path(command.words[0]).name][0]}_{command.pid}"
    run = Path(command.folder or Path("runs", name)).absolute()
    number = None
    with suppress(OSError), launched.stand_in_file(launch) as file:
        if any(e.facts() for e in launched.begun(launch, "stand-in")) or (
            file.tell() and not has_ended
        ):
            return
        own: dict[str, Any] = {"command": mask_command(command.words), "versions": {}}
        own |= {"pid": command.pid, "started": command.started, "stands_in": True}
        facts = Facts(run, None, "launcher" if is_held(run) else None, None, own)
        number = facts.claim()
        file.truncate(0)
        file.write(Begun(run, number, command.pid, command.started).line())
    if number is not None:
        found = setup.collect(has_packages=False)  # with no lock, since git may be slow
        facts.wait_for_git()
        with suppress(OSError), launched.stand_in_file(launch):
            if launched.begun(launch, "stand-in"):
                facts.save(0)
                setup.save(run, number, found)
