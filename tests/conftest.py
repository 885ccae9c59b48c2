import gc
import logging
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import free_port
from writers.delivery.follower import Follower
from writers.run import exits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


def pytest_configure(config):
    """Set up this process, and those that it starts, before a test module imports any library."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{free_port()}"  # some ask it even offline
    os.environ.update(WANDB_CONSOLE="off", OMP_NUM_THREADS="1")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles the library anew
    # Libraries fill caches at their first import, and yapf lets others read its own half written.
    worker = os.environ.get("PYTEST_XDIST_WORKER", "master")
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache" / f"libraries-{worker}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """With every framework imported, each full search for garbage would take half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def _no_login_and_no_history(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(home)
    for name in ("NETRC", "WRITERS_CACHE", "IPYTHONDIR"):
        os.environ[name] = str(home / name.lower())


@pytest.fixture(autouse=True)
def _close_what_is_left():
    yield
    exits.close_everything(timeout=5)
    if run := getattr(sys.modules.get("wandb"), "run", None):
        run.finish()


@pytest.fixture(autouse=True)
def _on_threads(monkeypatch):
    """Faults are injected into this process. Those that a test starts have their helpers."""
    monkeypatch.setattr("writers.delivery.hosted.Hosted.open", Follower.open)


@pytest.fixture(autouse=True)
def _outside_the_repository(request, tmp_path_factory, monkeypatch):
    """Each of these tests opens hundreds of runs, and each run would ask git for its diff."""
    if request.node.get_closest_marker("faults"):
        monkeypatch.chdir(tmp_path_factory.getbasetemp())


def _messages(name, level, other=None):
    messages, logger = [], logging.getLogger(name)
    handler = logging.Handler(level)
    handler.emit = lambda record: messages.append(record.getMessage())
    handler.addFilter(lambda record: record.name != other)
    logger.addHandler(handler)
    yield messages
    logger.removeHandler(handler)


@pytest.fixture
def warnings():
    """The library's warnings so far, less those that `hidings` has."""
    yield from _messages("writers", logging.WARNING, "writers.resume")


@pytest.fixture
def hidings():
    """What resumes have said of the values that they hide."""
    yield from _messages("writers.resume", logging.WARNING)


@pytest.fixture
def printed(caplog):
    """The printer's lines so far."""
    caplog.set_level(logging.INFO, "detectron2.utils.events")
    yield from _messages("detectron2.utils.events", logging.INFO)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("writers.delivery.retry._FIRST_DELAY_S", 0.001)


@pytest.fixture
def asks_for_wandb(monkeypatch):
    """Runs that name no back ends log to W&B too, also in the processes that the test starts."""
    monkeypatch.setenv("WANDB_PROJECT", "tests")
