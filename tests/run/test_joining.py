"""Several processes, one run."""

import signal
from contextlib import ExitStack

import pytest

from tests.support.processes import run_code, start_code, wait_until
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from writers import open_run, read_run
from writers.cli.main import main
from writers.frontends import SummaryWriter
from writers.record.layout import RecordError

LOCAL = ["json", "tensorboard", "record"]
SCORE = """
    import sys, writers
    with writers.open_run(sys.argv[1], join="eval") as run:
        run.log({"val": float(sys.argv[3])}, step=int(sys.argv[2]))
"""


def shown(folder, name):
    table = read_run(folder).scalars(name)
    found = list(zip(table.step, table.value, strict=True))
    assert sorted(read_json(folder).series(name)) == found == read_tensorboard(folder).series(name)
    return found


def train(folder, steps, backends=LOCAL, **options):
    with open_run(folder, backends, **options) as run:
        for step in steps:
            run.log({"loss": 1}, step)


def score(folder, step, value, label="eval"):
    with open_run(folder, join=label) as run:
        run.log({"val": value}, step)
    assert run.close()


def test_a_joiner_reaches_the_dashboards_while_training_runs(tmp_path):
    with open_run(tmp_path, LOCAL, cfg={"lr": 0.1}) as run:
        run.log({"loss": 1}, 50)
        run_code(SCORE, tmp_path, 30, 7)
        assert wait_until(lambda: read_json(tmp_path).series("val")) == [(30, 7)]
        assert read_run(tmp_path).status == "running"
        run_code(SCORE, tmp_path, 10, 5)
    assert shown(tmp_path, "val") == [(10, 5), (30, 7)]


def test_a_joiner_does_after_training_and_changes_nothing_else(tmp_path):
    with (
        pytest.raises(ZeroDivisionError),
        open_run(tmp_path, [*LOCAL, "wandb"], cfg={"a": 1}) as run,
    ):
        run.log({"loss": 1, "val": 0}, 30)
        raise ZeroDivisionError
    for step, value, label in [
        (20, 1, "a"),
        (10, 2, "a"),
        (20, 3, "a"),
        (10, 4, "b"),
        (30, 5, "b"),
    ]:
        score(tmp_path, step, value, label)
    assert sorted(shown(tmp_path, "val")) == [(10, 2), (10, 4), (20, 3), (30, 0), (30, 5)]
    assert {10, 20} <= set(read_wandb(tmp_path).steps("val"))
    assert {each.exit_code for each in wandb_runs(tmp_path)} == {1}
    run = read_run(tmp_path)
    assert (run.status, run.config["a"]) == ("failed", 1)
    assert list(run.attempts["join"][1:]) == ["a", "a", "a", "b", "b"]


@pytest.mark.parametrize("where", [{"resume": True}, {"start_iter": 20}])
def test_a_resume_hides_a_joiners_values_only_for_the_steps_that_it_trains_again(tmp_path, where):
    train(tmp_path, range(35))
    with open_run(tmp_path, join="eval") as evaluator:
        for step in (10, 20, 30, 1000):
            evaluator.log({"val": 1}, step)
        assert evaluator.flush()
        train(tmp_path, range(20, 40), **where)
        evaluator.log({"val": 2}, 32)
    assert shown(tmp_path, "val") == [(10, 1), (20, 1), (32, 2), (1000, 1)]


def test_a_joiner_goes_on_in_the_folders_new_run(tmp_path):
    train(tmp_path, range(5))
    with open_run(tmp_path, join="eval") as evaluator:
        evaluator.log({"val": 1}, 4)
        assert evaluator.flush()
        train(tmp_path, range(3))
        evaluator.log({"val": 2}, 2)
    assert shown(tmp_path, "val") == [(2, 2)]
    assert list(read_run(tmp_path / "previous/1").scalars("val").value) == [1]


def test_joiners_at_the_same_time(tmp_path):
    train(tmp_path, range(5))
    for job in [start_code(SCORE, tmp_path, step, step) for step in range(4)]:
        assert job.finish() == ""
    assert shown(tmp_path, "val") == [(step, step) for step in range(4)]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"join": "a"}, "none to join"),
        ({"join": 1}, "label"),
        ({"join": "a", "resume": True}, "no"),
    ],
)
def test_a_wrong_join_is_refused(tmp_path, options, error):
    with pytest.raises((RecordError, ValueError), match=error):
        open_run(tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_a_second_processs_summary_writer_joins(tmp_path):
    code = """
        import sys
        from writers.frontends import SummaryWriter
        with SummaryWriter(sys.argv[1]) as writer:
            writer.add_scalar("val", 0.5, 0)
    """
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 1, 0)
        run_code(code, tmp_path)
    assert sorted(read_tensorboard(tmp_path).scalars) == [("loss", 0, 1), ("val", 0, 0.5)]


FORK = """
    import multiprocessing, sys, writers
    with writers.open_run(sys.argv[1], sys.argv[2:]) as run:
        run.log({"loss": 1}, step=0)
        work = lambda step: run.log({"val": step}, step=step)
        for step in (2, 1):
            child = multiprocessing.get_context("fork").Process(target=work, args=[step])
            child.start()
            child.join()
        run.log({"loss": 1}, step=1)
"""


def test_a_forked_worker_joins(tmp_path):
    assert run_code(FORK, tmp_path, *LOCAL) == ""
    assert (shown(tmp_path, "val"), len(shown(tmp_path, "loss"))) == ([(1, 1), (2, 2)], 2)


IMPORTING = """
    import os, signal, sys, threading, time, writers.locks
    sys.path.insert(0, sys.argv[1])
    threading.Thread(target=__import__, args=["slow"], name="writers-any").start()
    while "slow" not in sys.modules:
        time.sleep(0.001)
    if not os.fork():
        signal.alarm(5)
        import slow
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_a_fork_leaves_no_module_half_imported_by_our_threads(tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(0.3)")
    run_code(IMPORTING, tmp_path)


def test_a_forked_worker_with_no_record_is_told(tmp_path):
    assert "that goes nowhere" in run_code(FORK, tmp_path, "json")


def test_sync_follows_live_runs_their_resumes_and_new_ones(tmp_path):
    code = "import sys; from writers.cli.main import main; main(sys.argv[1:])"
    code = f"import signal; signal.signal(2, signal.default_int_handler); {code}"
    job = start_code(code, "sync", tmp_path, "--to", "json", "--follow")

    def has(name, expected):
        file = tmp_path / name / "metrics.json"
        wait_until(lambda: file.exists() and read_json(file.parent).series("x") == expected)

    with open_run(tmp_path / "a", ["record"], 5) as run:
        for step in range(12):
            run.log({"x": 1}, step)
        has("a", [(step, 1) for step in range(12)])
    for folder, value, steps in [("a", 2, range(8, 11)), ("b", 3, range(2))]:
        with open_run(tmp_path / folder, ["record"], resume=True) as run:
            for step in steps:
                run.log({"x": value}, step)
    has("a", [(step, 1 + (step >= 8)) for step in range(11)])
    has("b", [(0, 3), (1, 3)])
    with open_run(tmp_path / "a", ["record"]) as run:
        run.log({"x": 4}, 0)
    has("a", [(0, 4)])
    job.process.send_signal(signal.SIGINT)
    job.finish()


def test_sync_takes_a_folder_of_runs_and_leaves_a_live_runs_own_back_end_to_it(tmp_path, capsys):
    train(tmp_path / "a", range(3), ["record"])
    with open_run(tmp_path / "b", LOCAL) as run:
        run.log({"loss": 1}, 0)
        wait_until(lambda: list(tmp_path.glob("b/record/cache/*/owner"))[1:])
        main(["sync", str(tmp_path), "--to", "json"])
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "a: json is up to date: 3 events added.",
        "b: json is being fed by the run's own process.",
    ]
    assert len(read_json(tmp_path / "b").scalars) == 1


@pytest.mark.parametrize("where", ["resume=True", "start_iter=start"])
def test_workers_that_are_ahead_of_a_resume_end_with_one_value_a_step(tmp_path, where):
    code = f"""
        import multiprocessing, sys, writers
        start, stop = map(int, sys.argv[2:])
        with writers.open_run(sys.argv[1], ["json", "tensorboard", "record"], {where}) as run:
            work = lambda: [run.log({{"load": start}}, step) for step in range(start, stop + 4)]
            (child := multiprocessing.get_context("fork").Process(target=work)).start()
            child.join()
            for step in range(start, stop):
                run.log({{"loss": start}}, step)
    """
    run_code(code, tmp_path, 0, 33)
    run_code(code, tmp_path, 20, 40)
    assert shown(tmp_path, "load") == [(step, 20 * (step >= 20)) for step in range(44)]


HOLD = """
    import pathlib, sys, time
    from writers.frontends import SummaryWriter
    with SummaryWriter(sys.argv[1], backends=["json", "tensorboard", "record"]) as writer:
        writer.add_scalar("val", int(sys.argv[2]), int(sys.argv[2]))
        writer.flush()
        (held := pathlib.Path(sys.argv[1], "held")).touch()
        while held.exists():
            time.sleep(0.02)
"""


@pytest.mark.parametrize("evaluator_is_first", [(0, 1), (1, 0), (1, 1)], ids=str)
def test_a_trainer_resumes_to_one_history_whoever_holds_the_folder(tmp_path, evaluator_is_first):
    for (start, stop), is_first in zip([(0, 34), (20, 40)], evaluator_is_first, strict=True):
        with ExitStack() as stack:
            if is_first:
                evaluator = start_code(HOLD, tmp_path, start + 5)
                stack.callback(evaluator.finish)
                wait_until((tmp_path / "held").exists)
                stack.callback((tmp_path / "held").unlink)
            with SummaryWriter(tmp_path, backends=LOCAL) as writer:
                for step in range(start, stop):
                    writer.add_scalar("loss", start, step)
    assert shown(tmp_path, "loss") == [(step, 20 * (step >= 20)) for step in range(40)]
    assert len(shown(tmp_path, "val")) == sum(evaluator_is_first)


@pytest.mark.parametrize("workers_end_first", [False, True])
def test_a_loaders_workers_log_first_and_go_along_to_a_new_run(tmp_path, workers_end_first):
    code = f"""
        import sys, torch, writers
        run = writers.open_run(sys.argv[1], ["json", "tensorboard", "record"], resume=True)
        value = float(sys.argv[2])
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 20
            def __getitem__(self, i):
                run.log({{"load": value, "note": "text"}}, i)
                return run.flush() and i
        loader = torch.utils.data.DataLoader(Data(), num_workers=2)
        for i in list(loader) if {workers_end_first} else loader:
            run.log({{"loss": value}}, int(i))
    """
    for value in (1, 2):
        assert "missing" not in run_code(code, tmp_path, value)
    for value, folder in [(1, tmp_path / "previous/1"), (2, tmp_path)]:
        assert shown(folder, "load") == shown(folder, "loss") == [(i, value) for i in range(20)]
        assert len(read_run(folder).media()) == 20
        assert set(read_run(folder).attempts.status) == {"finished"}


def test_what_a_sync_has_sent_of_an_attempt_is_not_sent_again_by_its_own_process(tmp_path):
    train(tmp_path, range(10))
    with open_run(tmp_path, LOCAL, resume=True) as run:
        run.log({"loss": 1}, 10)  # too little to tell what the attempt is, so its back ends wait
        run.flush()
        main(["sync", str(tmp_path), "--to", "json"])
        assert read_json(tmp_path).steps("loss") == list(range(11))
        run.log({"loss": 1}, 11)
    assert shown(tmp_path, "loss") == [(step, 1) for step in range(12)]


def test_a_sync_to_another_folder_moves_the_last_run_aside_there_too(tmp_path):
    for steps in (10, 4):
        train(tmp_path / "run", range(steps), ["record"])
        main(["sync", str(tmp_path / "run"), "--to", "json", "-o", str(tmp_path / "out")])
    assert len(read_json(tmp_path / "out").scalars) == 4
    assert len(read_json(tmp_path / "out/previous/1").scalars) == 10


def test_a_workers_picture_that_is_stored_just_as_the_run_moves_goes_along(tmp_path):
    code = """
        import multiprocessing, os, sys, time, writers
        from writers.record.media import MediaFiles
        folder, value = sys.argv[1], int(sys.argv[2])
        run, has_begun = writers.open_run(folder, ["record"], resume=True), multiprocessing.Event()
        def work(add=MediaFiles.add):
            def late(self, events):
                has_begun.set()
                while value and not os.path.exists(f"{folder}/previous/1/record"):
                    time.sleep(0.01)
                time.sleep(0.5 * value)
                return add(self, events)
            MediaFiles.add = late
            run.log({"note": "text"}, 0)
            run.flush()
        (worker := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
        has_begun.wait()
        for step in range(20):
            run.log({"loss": value}, step)
        run.flush()
        worker.join()
    """
    for value in (0, 1):
        run_code(code, tmp_path, value)
    assert [len(read_run(each).media()) for each in (tmp_path, tmp_path / "previous/1")] == [1, 1]
