import shutil

import numpy as np
import pytest
import torch
from fvcore.common.checkpoint import Checkpointer
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.loops import train
from tests.support.readers import json_rows, read_json, read_tensorboard, read_wandb, wandb_runs
from tests.support.servers import TensorBoard
from tests.support.training import make_trainer
from tests.support.writers import Collector
from writers import EventStorage, JSONWriter, RecordWriter, engine, open_run, read_run
from writers.cli.main import main
from writers.run.run import Run

ALL = ("json", "tensorboard", "wandb", "record")


def test_one_history_after_a_resume(tmp_path):
    train(tmp_path, 0, 33, backends=ALL)
    train(tmp_path, 20, 40, attempt=1, backends=ALL)
    expected = [(step, step > 19) for step in range(4, 40, 5)]
    shown = read_tensorboard(tmp_path)
    assert read_json(tmp_path).series("attempt") == shown.series("attempt") == expected
    assert {s: image[0, 0] for (_, s), image in shown.images.items()} == {7: 0, 17: 0, 27: 1, 37: 1}
    assert sorted(r["iteration"] for r in json_rows(tmp_path / "metrics.superseded.json")) == [
        24,
        27,
        29,
        32,
    ]
    # W&B can't rewind, so it keeps what it has, and its sums still count each step once.
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1
    assert read_wandb(tmp_path).steps("x") == [4, 9, 14, 19, 24, 29, 32, 34, 39]
    assert sum(count for _, count in read_wandb(tmp_path).series("count")) == 40


@settings(max_examples=25)
@given(
    st.integers(1, 9),
    st.lists(st.tuples(st.integers(1, 2), st.integers(1, 19)), max_size=3),
    st.data(),
)
def test_resumes_and_lost_files_leave_the_numbers_of_an_unbroken_run(
    tmp_path_factory, period, crashes, data
):
    broken, whole = tmp_path_factory.mktemp("broken"), tmp_path_factory.mktemp("whole")
    start = 0
    for checkpoints, overrun in crashes:
        backends = data.draw(st.sampled_from([["record"], ["json", "tensorboard", "record"]]))
        train(broken, start, start + 20 * checkpoints + overrun, 0, backends, period)
        start += 20 * checkpoints
        for path in [*broken.glob("metrics.json"), *sorted(broken.glob("events.*"))[-1:]]:
            if path.name == "metrics.json":  # a kill takes whole rows, and part of one
                rows = path.read_bytes().splitlines(True)
                path.write_bytes(b"".join(rows[: data.draw(st.integers(0, len(rows)))]) + b'{"x')
            else:
                path.write_bytes(path.read_bytes()[: data.draw(st.integers(0, 5000))])
    train(broken, start, start + 20, period=period)
    train(whole, 0, start + 20, period=period)
    for read in (read_json, read_tensorboard):
        ours, expected = read(broken), read(whole)
        assert sum(count for _, count in ours.series("count")) == start + 20
        assert sorted(ours.scalars) == sorted(expected.scalars)
        assert ours.images.keys() == expected.images.keys()


def test_a_back_end_that_missed_a_resume_still_loses_what_that_superseded(tmp_path):
    train(tmp_path, 0, 33)
    train(tmp_path, 20, 40, attempt=1, backends=["record"])
    train(tmp_path, 40, 45, attempt=2)
    expected = [(step, step // 20) for step in range(4, 45, 5)]
    assert read_json(tmp_path).series("attempt") == expected
    assert read_tensorboard(tmp_path).series("attempt") == expected


def test_at_its_own_step_a_resume_replaces_only_what_it_puts_again(tmp_path):
    with open_run(tmp_path, ["json", "tensorboard", "record"]) as storage:
        storage.iter = 40
        storage.put_scalars(final=1, first=1, second=1)
    with open_run(tmp_path, ["json", "tensorboard", "record"], start_iter=40) as storage:
        for name in ("first", "second"):
            storage.put_scalar(name, 2)
            Run.of(storage).write_everything()
    expected = [("final", 40, 1), ("first", 40, 2), ("second", 40, 2)]
    assert (
        sorted(read_json(tmp_path).scalars)
        == sorted(read_tensorboard(tmp_path).scalars)
        == expected
    )
    assert list(read_run(tmp_path).scalars().iloc[:, :3].itertuples(index=False)) == expected


@pytest.mark.parametrize("reader", ["rust", "python", "accumulator"])
def test_curves_on_other_axes_are_right_after_a_resume(tmp_path, reader):
    for start, stop in [(0, 38), (20, 30)]:
        with open_run(tmp_path, ["tensorboard", "record"], 5, start) as storage:
            storage.define("by_epoch", axis="epoch")
            storage.define("by_sample", axis="samples")
            for step in range(start, stop):
                storage.put_scalars(epoch=step // 5, samples=step * 100, smoothing_hint=False)
                storage.put_scalars(by_epoch=start, by_sample=start, smoothing_hint=False)
                storage.step()
    if reader == "accumulator":
        shown = read_tensorboard(tmp_path)
    else:
        with TensorBoard(tmp_path, reader == "rust") as server:
            shown = server.read(lambda shown: (2900, 20) in shown.series("by_sample"))
    assert shown.series("by_epoch") == [(0, 0), (1, 0), (2, 0), (3, 0), (4, 20), (5, 20)]
    assert shown.steps("by_sample") == [400, 900, 1400, 1900, 2400, 2900]


@pytest.mark.parametrize("start", [0, 5])
def test_a_half_written_line_is_set_aside(tmp_path, start):
    (tmp_path / "metrics.json").write_text('{"iteration": 4, "x": 1}\n{"iteration": 9, "x')
    with EventStorage(start) as storage, JSONWriter(tmp_path / "metrics.json"):
        storage.put_scalar("x", 2)
    assert read_json(tmp_path).scalars == [("x", 4, 1), ("x", start, 2)]
    assert json_rows(tmp_path / "metrics.superseded.json") == [
        {"unreadable": '{"iteration": 9, "x'}
    ]


def test_a_writer_made_again_in_mid_run_supersedes_nothing_of_it(tmp_path):
    with EventStorage(5) as storage:
        for _ in range(2):
            with JSONWriter(tmp_path / "metrics.json"), RecordWriter(tmp_path):
                storage.step()
                storage.put_scalar("x", 1)
    assert read_json(tmp_path).steps("x") == list(read_run(tmp_path).scalars().step) == [6, 7]


def test_a_users_back_end_gets_no_old_event_but_the_old_window(tmp_path):
    train(tmp_path, 0, 20)
    writer = Collector()
    train(tmp_path, 20, 25, backends=["record", writer])
    assert [point for point in writer.scalars if point[0] == "x"] == [("x", 24, 14.5)]


def test_a_kill_between_the_checkpoint_and_the_write(tmp_path):
    with open_run(tmp_path / "live", ["json", "record"]) as storage:
        for storage.iter in range(20):
            storage.put_scalar("x", storage.iter)
        storage.flush()
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    assert not read_json(killed).scalars
    train(killed, 20, 40, period=20)
    assert read_json(killed).series("x") == [(19, 9.5), (39, 29.5)]


@pytest.mark.parametrize("backend", ["json", "tensorboard", "wandb"])
def test_sync_gives_what_a_live_writer_gave_and_then_nothing(tmp_path, backend, capsys):
    live, late = tmp_path / "live", tmp_path / "late"
    read = {"json": read_json, "tensorboard": read_tensorboard, "wandb": read_wandb}[backend]
    train(live, 0, 43, backends=[backend])
    train(late, 0, 33, backends=["record"])
    train(late, 20, 43, backends=["record"])
    for _ in range(2):
        main(["sync", str(late), "--to", backend])
        assert sorted(read(late).scalars) == sorted(read(live).scalars)
        np.testing.assert_equal(read(late).images, read(live).images)
    assert capsys.readouterr().out.endswith(" 0 events added.\n")


def test_sync_follows_todays_rules(tmp_path):
    train(tmp_path / "run", 0, 10)
    rules = "[{when: {IsIn: x}, then: {Prefix: new}}, {then: Drop}]"
    main(["sync", str(tmp_path / "run"), "--to=json", "-o", str(tmp_path), "WRITERS.RULES", rules])
    assert read_json(tmp_path).scalars == [("new/x", 4, 2), ("new/x", 9, 4.5)]


def fit(folder, stop, evaluate, resume=True):
    trainer = make_trainer()
    saver = Checkpointer(trainer.model, str(folder), trainer=trainer)
    trainer.register_hooks(
        [
            engine.PeriodicCheckpointer(saver, 10),
            engine.EvalHook(5, lambda: {"AP": evaluate(trainer.iter)}),
            engine.BestCheckpointer(5, saver, "AP"),
            engine.PeriodicWriter([RecordWriter(folder)]),
        ]
    )
    start = saver.resume_or_load("", resume=resume).get("iteration", -1) + 1
    trainer.train(start, stop)


def test_the_best_model_survives_a_resume_but_not_a_new_run(tmp_path):
    fit(tmp_path, 10, lambda step: 50 + step)
    fit(tmp_path, 20, lambda step: 10)
    assert torch.load(tmp_path / "model_best.pth")["iteration"] == 10
    assert list(read_run(tmp_path).scalars("AP").step) == [4, 10, 14, 20]
    assert list(read_run(tmp_path).scalars("total_loss").step) == list(range(20))
    fit(tmp_path, 10, lambda step: 1, resume=False)
    assert torch.load(tmp_path / "model_best.pth")["iteration"] == 4


def test_a_checkpoint_is_atomic_and_behind_the_record(tmp_path, monkeypatch):
    def save(state, file):
        if "iteration" in state and state["iteration"] == 19:
            run = read_run(tmp_path)
            assert run.scalars("total_loss").step.max() == run.scalars("AP").step.max() == 19
            file.write(b"half")
            raise KeyboardInterrupt
        real(state, file)

    real = torch.save
    monkeypatch.setattr(torch, "save", save)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, 30, lambda step: 1)
    assert (tmp_path / "last_checkpoint").read_text() == "model_0000009.pth"
    assert not list(tmp_path.glob("*0000019*"))


def test_an_evaluation_that_raises_keeps_the_weights_and_is_repeated(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, 30, lambda step: 1 / (step - 19))
    assert (tmp_path / "model_0000019.pth").exists()
    fit(tmp_path, 30, lambda step: 1)
    assert list(read_run(tmp_path).scalars("AP").step) == [4, 9, 14, 19, 24, 30]


def test_an_axis_keeps_its_value_across_a_resume(tmp_path, warnings):
    for start, stop in [(0, 170), (160, 210)]:
        with open_run(tmp_path, ["json", "record"], 10, start) as storage:
            storage.define("val", axis="epoch", reduce="all")
            for step in range(start, stop):
                storage.put_scalar("loss", 1)
                if step % 100 == 5:
                    storage.put_scalar("epoch", step // 100 + 1)
                if step in (165, 204, 206):
                    storage.put_scalar("val", 1)
                storage.step()
    assert [row["epoch"] for row in json_rows(tmp_path / "metrics.json") if "val" in row] == [
        2,
        2,
        3,
    ]
    assert not warnings


def test_with_no_record_a_checkpoint_waits_for_the_files(tmp_path):
    with open_run(tmp_path, ["json", "tensorboard"]) as storage:
        storage.put_scalar("AP", 5)
        assert storage.flush()
        assert read_json(tmp_path).scalars == read_tensorboard(tmp_path).scalars == [("AP", 0, 5)]


def test_sync_completes_a_step_that_has_several_values(tmp_path):
    with open_run(tmp_path, ["json", "record"]) as storage:
        storage.define("x", reduce="all")
        for value in range(6):
            storage.put_scalar("x", value)
            Run.of(storage).write_everything()
    file = tmp_path / "metrics.json"
    file.write_text("".join(file.read_text().splitlines(True)[:2]))
    for _ in range(2):
        main(["sync", str(tmp_path), "--to", "json"])
        assert [row["x"] for row in json_rows(file)] == list(range(6))
