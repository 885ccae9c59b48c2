"""What `resume=True` and the drop-ins hide, and what they take for a new run."""

import errno
import os
import signal
import threading

import pytest

from tests.support.plain_backends import Rewinding
from tests.support.processes import run_code
from tests.support.readers import (
    accumulate,
    mlflow_store,
    read_json,
    read_tensorboard,
    read_wandb,
    wandb_runs,
)
from writers import open_run, read_run, read_runs
from writers.frontends import SummaryWriter

LOCAL = ["json", "tensorboard", "record"]


def series(folder, name):
    """The one series that the record, JSON and TensorBoard all show."""
    table = read_run(folder).scalars(name)
    found = list(zip(table.step, table.value, strict=True))
    assert sorted(read_json(folder).series(name)) == found == read_tensorboard(folder).series(name)
    return found


@pytest.mark.parametrize("told", [False, True], ids=["resume", "start_iter"])
def test_a_baseline_replaces_only_itself(tmp_path, told):
    for start, stop in [(1, 26), (21, 41)]:
        where = {"start_iter": start * (start > 1)} if told else {"resume": True}
        with open_run(tmp_path, LOCAL, **where) as run:
            run.log({"val": start}, step=0)
            for step in range(start, stop):
                run.log({"loss": start, "val": start if step % 10 == 0 else None}, step=step)
    assert series(tmp_path, "val") == [(0, 21), (10, 1), (20, 1), (30, 21), (40, 21)]
    assert series(tmp_path, "loss") == [(step, 21 if step > 20 else 1) for step in range(1, 41)]


def test_a_baseline_of_a_name_that_is_logged_as_often_as_any(tmp_path):
    for start, stop in [(1, 8), (6, 10)]:
        with open_run(tmp_path, LOCAL, resume=True) as run:
            run.log({"val": start}, step=0)
            for epoch in range(start, stop):
                run.log({"loss": start, "val": start}, step=epoch)
    assert [value for _, value in series(tmp_path, "val")] == [6, 1, 1, 1, 1, 1, 6, 6, 6, 6]
    assert not (tmp_path / "previous").exists()


def test_all_that_came_after_the_resume_point_is_hidden_and_that_is_said_once(tmp_path, hidings):
    for start, stop in [(0, 38), (20, 30)]:
        with open_run(tmp_path, LOCAL, resume=True) as run:
            for step in range(start, stop):
                run.log({"loss": start}, step=step)
                if step % 5 == 4:
                    run.log({"by_tokens": start}, step=1000 * step)
                if step % 10 == 9:
                    run.log({"by_epoch": start}, step=step // 10)
                if step in (15, 35):
                    run.log({"return": step, "note": "text"}, step=step)
    assert series(tmp_path, "return") == [(15, 15)]
    assert series(tmp_path, "by_epoch") == [(0, 0), (1, 0), (2, 20)]
    assert [value for _, value in series(tmp_path, "by_tokens")] == [0, 0, 0, 0, 20, 20]
    assert list(read_run(tmp_path).media().step) == [15]
    assert len(read_run(tmp_path).scalars("return", superseded=True)) == 2
    (said,) = hidings
    assert "steps 20 to 37 again" in said


def test_scoring_jobs_replace_only_their_own_and_leave_the_status_and_config(tmp_path):
    with open_run(tmp_path, LOCAL, cfg={"lr": 0.1}) as run:
        for step in range(301):
            run.log({"loss": 1}, step=step)
    for step, score in [(300, 3), (100, 9), (200, 2), (100, 1)]:
        job = open_run(tmp_path, LOCAL, cfg={"split": "test"}, resume=True)
        with pytest.raises(ZeroDivisionError), job:
            job.log({"score": score}, step=step)
            raise ZeroDivisionError
    assert series(tmp_path, "score") == [(100, 1), (200, 2), (300, 3)]
    assert len(series(tmp_path, "loss")) == 301
    run, (row,) = read_run(tmp_path), read_runs(tmp_path).table().itertuples()
    assert (run.status, row.step, run.config["lr"]) == ("finished", 300, 0.1)
    assert "split" not in run.config


def by_open_run(folder, lr):
    run = open_run(folder, [*LOCAL, "wandb"], cfg={"lr": lr}, resume=True)
    return lambda name, value, step: run.log({name: value}, step), run.close


def by_summary_writer(folder, lr):
    writer = SummaryWriter(folder, backends=[*LOCAL, "wandb"], cfg={"lr": lr})
    return writer.add_scalar, writer.close


@pytest.mark.parametrize("start", [by_open_run, by_summary_writer])
def test_training_from_the_start_again_is_a_new_run(tmp_path, start, warnings):
    for lr, steps in [(1, 10), (9, 3)]:
        log, close = start(tmp_path, lr)
        log("baseline", lr, 0)
        for step in range(steps):
            log("loss", lr, step)
        if lr == 1:
            log("accuracy", 0.5, 9)
        close()
    earlier = tmp_path / "previous/1"
    for folder, lr, steps in [(earlier, 1, 10), (tmp_path, 9, 3)]:
        assert series(folder, "loss") == [(step, lr) for step in range(steps)]
        assert series(folder, "baseline") == read_wandb(folder).series("baseline") == [(0, lr)]
        assert (read_run(folder).config["lr"], len(read_run(folder).attempts)) == (lr, 1)
    assert (series(earlier, "accuracy"), series(tmp_path, "accuracy")) == ([(9, 0.5)], [])
    assert wandb_runs(earlier)[0].info.run_id != wandb_runs(tmp_path)[0].info.run_id
    assert len(warnings) == 1 and str(earlier) in warnings[0]


def test_a_new_run_is_one_in_mlflow_too(tmp_path):
    cfg, ids = {"WRITERS": {"MLFLOW": {"TRACKING_URI": mlflow_store()}}}, []
    for start in (0, 2, 0):
        with open_run(tmp_path, ["mlflow", "record"], cfg=cfg, resume=True) as run:
            for step in range(start, 4):
                run.log({"loss": 1}, step)
        ids.append((tmp_path / "mlflow-run-id").read_text())
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("start", [0, 4])
def test_a_loop_that_is_run_again_on_the_open_run(tmp_path, start):
    with open_run(tmp_path, LOCAL) as run:
        for loss, first in [(5, 0), (1, start)]:
            for step in range(first, 10):
                run.log({"loss": loss}, step=step)
                run.log({"by_epoch": loss}, step=step // 2) if step % 2 else None
    assert series(tmp_path, "loss") == [(step, 5 if step < start else 1) for step in range(10)]
    assert series(tmp_path, "by_epoch") == [(e, 5 if 2 * e < start else 1) for e in range(5)]
    assert (tmp_path / "previous/1").exists() == (start == 0)


def test_a_back_end_that_is_still_at_the_first_pass_when_the_second_is_stored(tmp_path):
    is_stored = threading.Event()

    class Late(Rewinding):
        def open(self, resuming):
            is_stored.wait(20)

    with open_run(tmp_path, [Late(tmp_path), "record"]) as run:
        for loss, step in [*[(5, i) for i in range(10)], *[(1, i) for i in range(4, 10)]]:
            run.log({"loss": loss}, step=step)
        assert run.flush()
        is_stored.set()
    assert Rewinding.read(tmp_path).series("loss") == [(i, 5 if i < 4 else 1) for i in range(10)]


def test_a_cell_that_makes_a_summary_writer_again(tmp_path):
    for steps in (7, 25):
        writer = SummaryWriter(tmp_path)
        for step in range(steps):
            writer.add_scalar("loss", steps, step)
    writer.close()
    assert list(read_run(tmp_path).scalars().value) == [25] * 25
    assert read_run(tmp_path).status == "finished"


def test_a_scripts_tag_that_counts_within_each_epoch_keeps_every_value(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in [*range(10)] * 3:
            writer.add_scalar("loss", 1, step)
    assert len(read_run(tmp_path).scalars()) == 30


def test_a_summary_writers_baseline_erases_nothing_in_tensorboard(tmp_path):
    for start, stop in [(1, 21), (21, 31)]:
        with SummaryWriter(tmp_path) as writer:
            writer.add_scalar("val", start, 0)
            for step in range(start, stop):
                writer.add_scalar("loss", 1, step)
                writer.add_scalar("val", start, step) if step % 10 == 0 else None
    assert [event.step for event in accumulate(tmp_path).Scalars("val")] == [0, 10, 20, 30]


def test_a_resume_that_logs_less_often(tmp_path):
    for value, steps in enumerate([range(300), range(100, 260, 10)]):
        with open_run(tmp_path, LOCAL, resume=True) as run:
            for step in steps:
                run.log({"loss": value}, step)
    assert [step for step, _ in series(tmp_path, "loss")] == [*range(100), *range(100, 260, 10)]


def test_with_no_record_a_baseline_replaces_only_itself(tmp_path):
    for start, steps in [(1, [0, 10, 20, 30]), (2, [0, 30, 40])]:
        with open_run(tmp_path, ["json"], resume=True) as run:
            for step in steps:
                run.log({"val": start}, step)
    assert sorted(read_json(tmp_path).series("val")) == [(0, 2), (10, 1), (20, 1), (30, 2), (40, 2)]


CRASH = """
    import os, resource, sys, time, numpy, writers
    from writers.events.media.image import Image
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Image.encode = lambda self: time.sleep(99)
    run = writers.open_run(sys.argv[1], ["json", "tensorboard", "record"], period=1)
    for step in range(30):
        run.log({"loss": 1}, step=step)
        if step == 10:
            run.put_image("slow", numpy.eye(2))
    while len(writers.read_run(sys.argv[1]).scalars()) < 30:
        time.sleep(0.05)
    os.abort()
"""


@pytest.mark.faults
def test_scalars_outlive_a_crash_with_no_flush_and_wait_for_no_image(tmp_path):
    run_code(CRASH, tmp_path, status=-signal.SIGABRT)
    assert list(read_run(tmp_path).scalars().step) == list(range(30))
    assert read_json(tmp_path).steps("loss") == list(range(11))[: len(read_json(tmp_path).scalars)]
    with open_run(tmp_path, LOCAL, resume=True) as run:
        run.log({"loss": 1})
    assert series(tmp_path, "loss") == [(step, 1) for step in range(31)]


def log_epochs(folder, names, epochs, value, **options):
    with open_run(folder, LOCAL, resume=True, cfg={"value": value}, **options) as run:
        for epoch in epochs:
            run.log(dict.fromkeys(names, value), epoch)
            assert value != 2 or epoch != epochs[0] or run.flush()  # so its first value is alone


@pytest.mark.parametrize("epochs", [[7], [3, 4], range(120)], ids=["one", "two", "all"])
@pytest.mark.parametrize("scores", [["val/loss", "val/acc"], ["gap", "sharpness"]])
def test_a_job_that_scores_most_of_a_runs_names_hides_no_other(tmp_path, scores, epochs):
    log_epochs(tmp_path, ["train/loss", *scores], range(120), 1)
    log_epochs(tmp_path, scores, epochs, 2)
    assert series(tmp_path, "train/loss") == [(epoch, 1) for epoch in range(120)]
    assert series(tmp_path, scores[0]) == [(e, 1 + (e in epochs)) for e in range(120)]
    assert read_run(tmp_path).config["value"] == 1


@pytest.mark.parametrize("epochs", [range(5, 16), range(27, 33)], ids=["long", "past_the_end"])
def test_a_resume_that_has_dropped_a_name(tmp_path, epochs):
    log_epochs(tmp_path, ["loss", "debug"], range(30), 1)
    log_epochs(tmp_path, ["loss"], epochs, 2)
    assert series(tmp_path, "debug") == [(epoch, 1) for epoch in range(epochs[0])]
    assert series(tmp_path, "loss") == [(e, 1 + (e in epochs)) for e in range(epochs.stop)]


@pytest.mark.parametrize(("name", "steps"), [("train/loss", 10), ("total_loss", 100)])
def test_training_from_the_start_under_other_names_is_a_new_run(tmp_path, name, steps):
    log_epochs(tmp_path, ["loss", "acc"], range(200), 1)
    log_epochs(tmp_path, [name], range(steps), 2)
    assert set(read_run(tmp_path).scalars().name) == {name}
    assert len(series(tmp_path, name)) == steps and read_run(tmp_path).config["value"] == 2
    assert len(series(tmp_path / "previous/1", "acc")) == 200


def test_a_resume_under_other_names_trains_and_hides_nothing(tmp_path):
    log_epochs(tmp_path, ["loss"], range(30), 1)
    log_epochs(tmp_path, ["train/loss"], range(5, 20), 2)
    assert len(series(tmp_path, "loss")) == 30 and read_run(tmp_path).config["value"] == 2


@pytest.mark.parametrize("start", [by_open_run, by_summary_writer])
def test_a_count_within_each_epoch_is_no_sign_of_a_new_run(tmp_path, start):
    for epochs in (range(4), range(3, 5)):
        log, close = start(tmp_path, 1)
        for epoch in epochs:
            for batch in range(8):
                log("batch_loss", epoch, batch)
            log("acc", epochs[0], epoch)
        close()
    assert not (tmp_path / "previous").exists()
    assert list(read_run(tmp_path).scalars("acc").value) == [0, 0, 0, 3, 3]
    assert set(read_run(tmp_path).scalars("batch_loss").value) == set(range(5))


def test_a_scoring_job_leaves_the_config_and_the_ending_in_wandb_alone(tmp_path):
    with (
        pytest.raises(ZeroDivisionError),
        open_run(tmp_path, ["wandb", "record"], cfg={"lr": 1}) as run,
    ):
        for step in range(10):
            run.log({"loss": 1 / (9 - step)}, step)
    for lr, name, steps in [(2, "score", [5]), (3, "loss", [7, 8, 9])]:
        with open_run(tmp_path, ["wandb", "record"], cfg={"lr": lr}, resume=True) as run:
            for step in steps:
                run.log({name: 1}, step)
    _, scoring, resumed = wandb_runs(tmp_path)
    assert (scoring.config.get("lr"), scoring.exit_code) == (None, 1)
    assert (resumed.config["lr"], resumed.exit_code) == (3, 0)


@pytest.mark.faults
def test_a_kill_while_a_slow_back_end_ends_the_last_run(tmp_path):
    code = """
        import os, signal, sys, time, writers
        class Slow(writers.Backend):
            open_wait_s = 1
            def close(self, failed):
                time.sleep(60)
        run = writers.open_run(sys.argv[1], [Slow(), "json", "tensorboard", "record"], resume=True)
        for step in range(50):
            run.log({"loss": 2}, step)
            time.sleep(0.01)
        while len(writers.read_run(sys.argv[1]).scalars("loss")) < 50 and (step := step + 1) < 150:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    log_epochs(tmp_path, ["loss"], range(10), 1)
    run_code(code, tmp_path, status=-signal.SIGKILL)
    log_epochs(tmp_path, ["loss"], range(3), 3)
    assert series(tmp_path / "previous/1", "loss") == [(step, 1) for step in range(10)]
    assert list(read_run(tmp_path / "previous/2").scalars("loss").value) == [2] * 50
    assert series(tmp_path, "loss") == [(step, 3) for step in range(3)]


def log_steps(folder, steps, value, name="loss"):
    log_epochs(folder, [name], steps, value)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(17, 3000, 37), [61 + 45 * i + 20 * (i % 3 == 1) for i in range(12)]),
        (range(10, 400, 10), range(20, 100, 20)),
        (range(400), range(0, 400, 50)),
    ],
    ids=["episodes", "less_often", "far_less_often"],
)
def test_training_from_the_start_at_other_steps_is_a_new_run(tmp_path, first, second):
    log_steps(tmp_path, first, 1, "train/return")
    log_steps(tmp_path, second, 2, "train/return")
    assert series(tmp_path, "train/return") == [(step, 2) for step in second]
    assert series(tmp_path / "previous/1", "train/return") == [(step, 1) for step in first]


def test_a_resume_from_an_early_checkpoint_is_no_new_run(tmp_path):
    log_steps(tmp_path, range(1, 400), 1)
    log_steps(tmp_path, range(3, 9), 2)
    assert series(tmp_path, "loss") == [(step, 1 + (step > 2)) for step in range(1, 9)]


def test_a_short_new_run_that_has_dropped_a_name(tmp_path):
    log_epochs(tmp_path, ["loss", "lr"], range(20), 1)
    log_steps(tmp_path, range(4), 2)
    assert len(series(tmp_path, "loss")) == 4 and len(series(tmp_path / "previous/1", "lr")) == 20


def test_starts_that_die_at_their_first_step_leave_the_last_run_whole(tmp_path):
    for value, steps in enumerate([10, 1, 1, 5]):
        log_steps(tmp_path, range(steps), value)
    runs = [read_run(tmp_path / f"previous/{number}") for number in (1, 2, 3)]
    assert [list(run.scalars().value) for run in runs] == [[0] * 10, [1], [2]]
    assert [len(run.attempts) for run in runs] == [1, 1, 1]


@pytest.mark.parametrize("command", [["eval_all.py"], ["train.py", "--eval-only"]])
def test_a_command_that_says_it_evaluates_hides_nothing_else(tmp_path, monkeypatch, command):
    monkeypatch.setattr("sys.orig_argv", ["python", "train.py", "--eval-period", "5"])
    log_epochs(tmp_path, ["loss", "acc"], range(20), 1)
    monkeypatch.setattr("sys.orig_argv", ["python", *command])
    log_epochs(tmp_path, ["loss", "acc", "train/loss"], range(12), 2)
    assert series(tmp_path, "loss") == [(epoch, 1 + (epoch < 12)) for epoch in range(20)]
    assert read_run(tmp_path).config["value"] == 1


def test_a_resume_that_logs_no_loss_while_it_warms_up(tmp_path, hidings):
    for start, stop in [(0, 90), (30, 70)]:
        with open_run(tmp_path, LOCAL, resume=True) as run:
            run.log({"return": start}, 0)
            run.flush()
            for step in range(start + 1, stop):
                run.log({"loss": start} if step >= start + 20 else {}, step)
                run.log({"return": start} if step % 4 == bool(start) else {}, step)
    old, new = [(i, 0) for i in range(4, 33, 4)], [(i, 30) for i in range(33, 70, 4)]
    assert series(tmp_path, "return") == [(0, 30), *old, *new]
    assert "replaces" in hidings[0] and "trains steps 50 to 89 again" in hidings[1]


@pytest.mark.parametrize(("switch", "start"), [(100, 110), (100, 100), (20, 20), (20, 10)])
def test_a_resume_of_a_run_whose_loss_changes_its_name(tmp_path, switch, start):
    for value, steps in [(1, range(130)), (2, range(start, start + 3))]:
        with open_run(tmp_path, LOCAL, resume=True) as run:
            for step in steps:
                run.log({"first/loss" if step < switch else "second/loss": value}, step)
    both = series(tmp_path, "first/loss") + series(tmp_path, "second/loss")
    assert both == [(step, 1 + (step >= start)) for step in range(start + 3)]


def test_a_job_that_scores_the_training_loss_of_many_checkpoints(tmp_path):
    log_epochs(tmp_path, ["train/loss", "lr"], range(1000), 1)
    log_steps(tmp_path, range(49, 1000, 50), 2, "train/loss")
    assert series(tmp_path, "train/loss") == [(i, 1 + (i % 50 == 49)) for i in range(1000)]


def test_a_summary_writers_note_with_no_step_is_kept_for_each_start(tmp_path):
    for note, steps in [("first", range(5)), ("resumed", range(5, 10))]:
        with SummaryWriter(tmp_path) as writer:
            writer.add_text("notes", note)
            for step in steps:
                writer.add_scalar("loss", 1, step)
    events = accumulate(tmp_path).Tensors("notes/text_summary")
    assert [event.tensor_proto.string_val[0] for event in events] == [b"first", b"resumed"]


def test_files_that_cannot_be_replaced_while_a_reader_has_them_as_on_windows(tmp_path, monkeypatch):
    def replace(source, target):
        if os.path.exists(target):
            raise PermissionError(errno.EACCES, "injected")
        os.rename(source, target)

    log_steps(tmp_path, range(10), 1)
    monkeypatch.setattr("os.replace", replace)
    log_steps(tmp_path, range(5, 12), 2)
    assert series(tmp_path, "loss") == [(step, 1 + (step >= 5)) for step in range(12)]
    assert read_run(tmp_path).status == "finished"
