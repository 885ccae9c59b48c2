import json
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from tests.support.readers import json_rows, read_tensorboard, wandb_runs
from tests.support.writers import Collector
from writers import EventStorage, has_event_storage, open_run, read_run
from writers.frontends import LoaderLogger, ModeWriter, ScalarPicker

pytestmark = pytest.mark.libraries

LOCAL = ["json", "tensorboard", "record"]


def test_each_mode_has_its_own_names_and_axis(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr("writers.adapters.mode_writer.time", clock)
    with ModeWriter(log_dir=tmp_path, backends=["tensorboard", "wandb"]) as writer:
        assert not has_event_storage()
        for epoch in (0, 1):
            for mode, count in [("train", 3), ("valid", 2)]:
                writer.set_epoch(epoch, mode)
                for step in range(epoch * count, (epoch + 1) * count):
                    writer.set_step(step, mode)
                    writer.add_scalar("loss", torch.tensor(10.0 * step))
                    clock.now += 0.5 * (epoch + 1)
        writer.add_scalars("top", {"acc": 0.5})
        writer.add_scalar(tag="late", data=1, global_step=77)
    shown = read_tensorboard(tmp_path)
    assert shown.series("loss_train") == [(step, 10 * step) for step in range(6)]
    assert shown.series("loss_valid") == [(step, 10 * step) for step in range(4)]
    assert shown.series("steps_per_sec_train") == [(1, 2), (2, 2), (4, 1), (5, 1)]
    assert shown.series("second_per_epoch_train") == [(0, 1.5), (1, 3)]
    assert shown.series("second_per_epoch_valid") == [(0, 1), (1, 2)]
    assert (shown.series("acc_top_valid"), shown.series("late_valid")) == ([(3, 0.5)], [(77, 1)])
    (run,) = wandb_runs(tmp_path)
    assert run.axes["loss_valid"] == "step_valid"
    assert [row["step_valid"] for row in run.rows if "loss_valid" in row] == [0, 1, 2, 3]

    assert writer.stats[0]["train"]["loss"] == 20
    writer.dump_stats()
    assert json.loads((tmp_path / "log").read_text())["1"]["valid"]["loss"] == 30
    writer.plot_stats(tmp_path / "charts")
    assert {path.stem for path in (tmp_path / "charts").iterdir()} == set(writer.stats[1]["valid"])


def log_every_kind(writer):
    writer.set_step(4, "val")
    writer.add_image("image", np.zeros((3, 5, 3)), dataformats="HWC")
    writer.add_images("images", data=torch.zeros(2, 3, 4, 4), global_step=9)
    writer.add_figure("figure", Figure((1, 1)))
    writer.add_audio("audio", torch.zeros(1, 9), sample_rate=8000)
    writer.add_text("text", text_string="a", walltime=5.0)
    writer.add_histogram("histogram", torch.arange(3), bins="auto")
    writer.add_table("table", [{"a": 1}])
    writer.add_pr_curve("pr", labels=[1], predictions=[0.5])
    writer.add_embedding(np.eye(2), metadata=["a", "b"], tag="embedding")
    writer.add_scalars("tag", {"a": 1})


def test_every_method_reaches_the_current_storage():
    with EventStorage() as storage, Collector() as collector:
        log_every_kind(ModeWriter("{name}/{mode}", mode_exempt=["histogram", "embedding"]))
    by_name = {event.name: event for event in collector.media}
    moded = {
        f"{name}/val" for name in ("image", "images", "figure", "audio", "text", "table", "pr")
    }
    assert set(by_name) == moded | {"histogram", "embedding"}
    assert (by_name["image/val"].info["width"], by_name["image/val"].x) == (5, 4)
    assert (by_name["images/val"].x, by_name["text/val"].wall_time) == (9, 5)
    assert list(storage.latest()) == ["a_tag/val"]


def test_a_disabled_writer_does_nothing(tmp_path):
    with ModeWriter(log_dir=tmp_path / "run", enabled=False) as writer:
        writer.set_epoch(1)
        log_every_kind(writer)
        writer.dump_stats()
        writer.plot_stats(tmp_path / "charts")
    assert not list(tmp_path.iterdir()) and not writer.stats


def test_a_storage_that_nobody_steps_is_written_all_the_same(tmp_path):
    with open_run(tmp_path, ["json"]) as storage:
        writer = ModeWriter()
        for step in range(50):
            writer.set_step(step)
            writer.add_scalar("x", step)
        storage.flush()
        assert len(json_rows(tmp_path / "metrics.json")) >= 39


def test_a_front_ends_own_run_resumes_by_the_training_step(tmp_path):
    for start, stop in [(0, 8), (5, 10)]:
        with ScalarPicker(
            outputs={"x": 0}, log_dir=tmp_path, backends=LOCAL, start_iter=start
        ) as pick:
            for step in range(start, stop):
                pick(step, None, (start,))
    assert read_tensorboard(tmp_path).series("x") == [(s, 5 * (s >= 5)) for s in range(10)]
    assert list(read_run(tmp_path).scalars().step) == list(range(10))


def test_the_picker_logs_to_any_writer_and_averages():
    calls = []
    writer = SimpleNamespace(add_scalar=lambda *call: calls.append(call))
    pick = ScalarPicker({"size": "n"}, {"loss": 0, "extra": 1}, writer=writer)
    pick(3, {"n": 8}, (0.5, None))
    assert calls == [("size", 8, 3), ("loss", 0.5, 3)]
    pick.update({"n": 8}, (torch.tensor(1.0, requires_grad=True), None))
    pick.update({"n": 4}, (torch.tensor([2.0]), 7))
    assert pick.means(clear=False) == pick.means() == {"size": 6, "loss": 1.5, "extra": 7}
    assert pick.means() == {}
    with pytest.raises(KeyError, match=r"'size' by 'n'.*\['m'\]"):
        pick(4, {"m": 1}, None)


def test_the_picker_reads_no_device_value_as_it_accumulates():
    pick = ScalarPicker(outputs={"loss": 0})
    for _ in range(2):
        pick.update(None, (torch.ones(1, device="meta"),))
    with pytest.raises(RuntimeError, match=r"(?i)meta"):
        pick.means()


def test_each_loader_is_a_sub_run(tmp_path):
    for _ in range(2):  # the second run sets the first aside
        logger = LoaderLogger(tmp_path, use_logdir_postfix=True, backends=LOCAL)
        for epoch in (1, 2):
            for loader, size in [("train", 32), ("valid", 8)]:
                logger.log_metrics(
                    {"loss": epoch}, "batch", loader, global_sample_step=size * epoch
                )
                runner = SimpleNamespace(loader_key=loader, epoch_step=epoch)
                logger.log_metrics({"loss": epoch}, "loader", runner=runner)
            metrics = {"_epoch_": {"lr": 0.5}, "train": {"loss": 0}}
            logger.log_metrics(metrics, "epoch", global_epoch_step=epoch)
            logger.close_log("stage")
        logger.log_image("sample", np.eye(2), "loader", "valid", global_epoch_step=2)
        logger.flush_log()
        train, valid, whole = (
            read_tensorboard(tmp_path / "tensorboard" / run)
            for run in ("train", "valid", "_epoch_")
        )
        logger.close_log()
    assert (train.series("loss/batch"), valid.steps("loss/batch")) == ([(32, 1), (64, 2)], [8, 16])
    assert train.series("loss/epoch") == [(1, 1), (2, 2)]
    assert whole.scalars == [("lr/epoch", 1, 0.5), ("lr/epoch", 2, 0.5)]
    assert list(valid.images) == [("sample/loader", 2)]


@pytest.mark.parametrize("has_own_run", [True, False])
def test_a_resume_goes_by_the_global_step_too(tmp_path, has_own_run):
    for start, stop in [(0, 8), (5, 10)]:
        options = {"backends": LOCAL, "start_iter": start}
        with ExitStack() as stack:
            if not has_own_run:
                stack.enter_context(open_run(tmp_path, **options))
            writer = ModeWriter(log_dir=tmp_path, **options) if has_own_run else ModeWriter()
            for step in range(start, stop):
                writer.add_scalar("x", start, step)
            writer.close()
    assert read_tensorboard(tmp_path).series("x_train") == [(s, 5 * (s >= 5)) for s in range(10)]
