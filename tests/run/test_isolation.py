"""Nothing of one thread, task, run or process leaks into another."""

import asyncio
import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.support.processes import run_code
from tests.support.readers import read_json, read_wandb, wandb_runs
from tests.support.versions import needs_several_wandb_runs
from writers import EventStorage, JSONWriter, get_event_storage, open_run, read_run


def with_open_run(folder):
    return open_run(folder, ["json", "record"], 5)


@contextmanager
def by_hand(folder):
    writer = JSONWriter(folder / "metrics.json")  # while other threads have a storage open
    time.sleep(0.001)
    with EventStorage() as storage, writer:
        yield storage


@pytest.mark.parametrize("way", ["open_run", "by hand"])
def test_runs_on_threads_keep_to_themselves(tmp_path, way):

    def job(number):
        opened = with_open_run if way == "open_run" else by_hand
        with opened(tmp_path / str(number)) as storage:
            storage.define("*", reduce="all")
            for iteration in range(20):
                get_event_storage().put_scalar(f"run_{number}", iteration)
                storage.step()
                time.sleep(0.0005)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(40)))
    for number in range(40):
        expected = [(f"run_{number}", step, step) for step in range(20)]
        assert read_json(tmp_path / str(number)).scalars == expected


def test_tasks_have_their_own_storage_and_scope(tmp_path):
    shared = EventStorage()

    async def job(name):
        with with_open_run(tmp_path / name), shared.name_scope(name):
            await asyncio.sleep(0)
            get_event_storage().put_scalar(name, 1)
            shared.put_scalar("x", 1)
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(job("a"), job("b"))

    asyncio.run(both())
    assert [read_json(tmp_path / name).names() for name in "ab"] == [{"a"}, {"b"}]
    assert set(shared.latest()) == {"a/x", "b/x"}


def test_a_thread_that_entered_no_storage_gets_the_newest():
    with ThreadPoolExecutor(1) as pool, EventStorage(), EventStorage() as newest:
        assert pool.submit(get_event_storage).result() is newest


@pytest.mark.parametrize("writes", [True, False])
def test_writers_made_on_one_thread_serve_a_storage_entered_on_another(tmp_path, writes):
    listed = [JSONWriter(tmp_path / name / "metrics.json") for name in "ab"]

    def job():
        with EventStorage() as storage:
            storage.put_scalar("x", 1)
            for writer in listed if writes else ():
                writer.write()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(job).result()
    for writer, name in zip(listed, "ab", strict=True):
        writer.close()
        assert read_json(tmp_path / name).scalars == [("x", 0, 1)]


@needs_several_wandb_runs
def test_a_run_inside_a_run_is_a_wandb_run_of_its_own(tmp_path):
    with open_run(tmp_path / "outer", ["wandb"], 1) as outer:
        with open_run(tmp_path / "inner", ["wandb"], 1) as inner:
            inner.put_scalar("inner", 1)
        outer.put_scalar("outer", 2)
    for name in ("outer", "inner"):
        assert read_wandb(tmp_path / name).names() == {name}
        assert [run.exit_code for run in wandb_runs(tmp_path / name)] == [0]


def test_a_copy_of_a_model_shares_its_storage(tmp_path):
    with with_open_run(tmp_path) as storage:
        storage.iter = 7
        model = SimpleNamespace(storage=storage)
        copy.deepcopy(model).storage.put_scalar("ema", 1)
        assert pickle.loads(pickle.dumps(model)).storage.iter == 7
    assert read_json(tmp_path).scalars == [("ema", 7, 1)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_multiprocessing_child_that_never_closes_loses_nothing(tmp_path, method):
    (tmp_path / "job.py").write_text(
        "from writers.frontends import ModeWriter\n"
        "def job(folder):\n"
        "    writer = ModeWriter('{name}', log_dir=folder, backends=['json', 'record'])\n"
        "    for step in range(37):\n"
        "        writer.add_scalar('x', step, step)\n"
    )
    code = f"""
        import multiprocessing, job, writers
        with writers.open_run("parent", ["json"]) as storage:
            child = multiprocessing.get_context("{method}").Process(target=job.job, args=["child"])
            child.start()
            child.join()
            storage.put_scalar("x", child.exitcode)
    """
    run_code(code, cwd=tmp_path)
    assert list(read_run(tmp_path / "child").scalars("x").step) == list(range(37))
    assert len(read_json(tmp_path / "child").steps("x")) == 37
    assert read_json(tmp_path / "parent").scalars == [("x", 0, 0)]
