"""Messages to people, through Apprise. A process sends them, so that none can hold up a run.

That process also tells of a run that has died with no last word.
"""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers import signals
from writers.checks import ConfigError
from writers.masking import MASK
from writers.notices import logger
from writers.process import own_python
from writers.record import launched
from writers.record.causes import cause_of
from writers.record.facts import Ending, training_facts

_WAIT_AT_THE_END_S, _LAST_MESSAGES_S = 1.5, 60
_MAX_ALERTS = 10
_TYPES = {"finished": "success", "alert": "warning", "stopped": "warning"}


def check_urls(where: str, urls: Any) -> list[str]:
    urls = urls.split() if isinstance(urls, str) else list(urls or ())
    if MASK in urls:
        logger.warning(f"{where} is masked, as in a run's saved config, so no message is sent.")
        return []
    if not all(isinstance(url, str) and "://" in url for url in urls):
        raise ConfigError(f"{where} takes Apprise's URLs, such as slack://TOKEN/#channel")
    if urls and not importlib.util.find_spec("apprise"):
        raise ConfigError(f"{where} needs Apprise: pip install apprise")
    return urls


def ending_of(run: Path, facts: Any) -> tuple[str, str, str]:
    """The status, the title and the text. It has nothing of the output or the diff."""
    status = facts.get("status", "unknown").replace("running", "killed")
    where = f"The run is in {run}" + (f" on {facts['host']}." if facts.get("host") else ".")
    cause = cause_of(facts | {"status": status})
    return status, f"{run.name} {status}", f"{cause} {where}" if cause else where


class Notifier:
    """If this process dies before `close`, the ending of `watched` is sent."""

    def __init__(self, urls: Sequence[str], watched: Path | None = None) -> None:
        command, environment = own_python(__name__)
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._process = subprocess.Popen(
            command, env=environment, stderr=subprocess.DEVNULL, start_new_session=True, **pipes
        )
        self._alerts = 0
        self._tell([list(urls), watched and str(watched), os.getpid()])
        self._thread = threading.Thread(target=self._listen, name="writers-notices", daemon=True)
        self._thread.start()

    def alert(self, run: Path, text: str) -> None:
        self._alerts += 1
        if self._alerts <= _MAX_ALERTS:
            last = " Later alerts are not sent." * (self._alerts == _MAX_ALERTS)
            self.send("alert", f"{run.name}: alert", f"{text[:1000]} The run is in {run}.{last}")

    def send(self, status: str, title: str, text: str) -> None:
        self._tell([_TYPES.get(status, "failure"), title, text])

    def close(self) -> None:
        """A scheduler ends all of a job's processes with its last, so this waits a moment."""
        self._tell(None)
        self._thread.join(_WAIT_AT_THE_END_S)

    def _tell(self, message: object) -> None:
        with suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")  # type: ignore[union-attr]

    def _listen(self) -> None:
        with self._process:
            for line in self._process.stdout or ():
                logger.warning(line.decode().strip())


class News:
    """Of one run. The URLs of ``writers run`` get its alerts, and the ending from the launcher."""

    def __init__(self, run: Path, urls: Sequence[str]) -> None:
        self._run, self._own = run, [Notifier(urls, run)] if urls else []
        self._of_the_launcher: list[Notifier] = []

    def alert(self, text: str) -> None:
        if not self._of_the_launcher and (urls := launched.urls()):
            self._of_the_launcher.append(Notifier(urls))
        for each in self._own + self._of_the_launcher:
            each.alert(self._run, text)

    def close(self, ending: Ending) -> None:
        for each in self._own:
            each.send(*ending_of(self._run, ending._asdict() | {"host": socket.gethostname()}))
        for each in self._own + self._of_the_launcher:
            each.close()


def main() -> None:
    for number in signals.ENDING:
        signal.signal(number, signal.SIG_IGN)
    urls, watched, parent = json.loads(sys.stdin.readline())
    sender = _Sender(urls)

    def read() -> None:
        for message in map(json.loads, sys.stdin):
            if message is None:
                return sender.has_closed.set()
            sender.send(*message)

    threading.Thread(target=read, daemon=True).start()
    while not sender.has_closed.wait(0.1) and os.getppid() == parent:
        pass
    if watched and not sender.has_closed.wait(2):  # by then a launcher has said what it knows
        status, *rest = ending_of(Path(watched), training_facts(Path(watched)))
        sender.send(_TYPES.get(status, "failure"), *rest)
    deadline = time.monotonic() + _LAST_MESSAGES_S
    for thread in sender.threads:
        thread.join(max(deadline - time.monotonic(), 0))
    os._exit(0)


class _Sender:
    """Each service has a thread for each message, so one that hangs stops no other."""

    def __init__(self, urls: list[str]) -> None:
        import apprise

        self.has_closed, self.threads = threading.Event(), list[threading.Thread]()
        self._services = []
        for url in urls:
            if service := apprise.Apprise(url):
                self._services.append((url.partition(":")[0], service))
            else:
                _say(
                    f"Apprise can't use the {url.partition(':')[0]}:// URL, so it gets no message."
                )

    def send(self, kind: str, title: str, text: str) -> None:
        def send_to(name: str, service: Any) -> None:
            if not service.notify(text, title, kind, body_format="text"):
                _say(f"The message {title!r} could not be sent to {name}://.")

        for each in self._services:
            self.threads.append(thread := threading.Thread(target=send_to, args=each, daemon=True))
            thread.start()


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(1, text.encode(errors="replace") + b"\n")
