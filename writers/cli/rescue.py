"""What `writers run` does after a crash: the run's back ends get the rest, and its status."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from writers.cli import main as command
from writers.config.settings import Settings, stored_settings
from writers.record import layout
from writers.record.lock import is_held
from writers.run.folder import stored_config

_HELPER_S = 300


def main() -> None:
    run, number, further = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    deadline, cache = time.monotonic() + _HELPER_S, layout.cache_folder(run)
    while any(map(is_held, filter(Path.is_dir, cache.glob("*")))) and time.monotonic() < deadline:
        time.sleep(0.05)  # the helper process is at it
    names = [each.name for each in Settings(stored_settings(stored_config(run))).backends]
    for name in dict.fromkeys([*names, *further]):
        if name not in ("console", "record") and not layout.rescued(run, number, name).exists():
            with suppress(SystemExit):  # it has said what is wrong
                command.main(["sync", str(run), "--to", name])
