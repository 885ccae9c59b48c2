import math

import numpy as np
import pytest

from tests.support.faults import failing_read
from tests.support.readers import read_tensorboard
from tests.support.servers import TensorBoard
from writers import EventStorage, TensorboardWriter, open_run

pytestmark = pytest.mark.libraries


@pytest.mark.parametrize("split", [("train", "val"), True])
def test_split_puts_both_losses_on_one_chart(tmp_path, split):
    with EventStorage() as storage, TensorboardWriter(tmp_path / "run", split=split):
        storage.put_scalars(**{"train/loss": 1, "val/loss": 2, "lr": 3, "../up": 4})
    assert read_tensorboard(tmp_path / "run/train").scalars == [("loss", 0, 1)]
    assert read_tensorboard(tmp_path / "run/val").scalars == [("loss", 0, 2)]
    assert read_tensorboard(tmp_path / "run").names() == {"lr", "../up"}
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_an_axis_is_the_step_of_every_kind(tmp_path):
    with EventStorage() as storage, TensorboardWriter(tmp_path) as writer:
        storage.put_scalar("epoch", 3)
        writer.write()
        storage.define("val/*", axis="epoch")
        storage.iter = 500
        storage.put_scalar("val/x", 1)
        storage.put_image("val/image", np.zeros((2, 2)))
        storage.put_scalar("epoch", 4)
    shown = read_tensorboard(tmp_path)
    assert shown.series("val/x") == [(3, 1)]
    assert list(shown.images) == [("val/image", 3)]


def test_values_past_float32_are_infinite(tmp_path):
    with EventStorage() as storage, TensorboardWriter(tmp_path):
        storage.put_scalars(nan=math.nan, big=1e300, small=-1e300)
    shown = read_tensorboard(tmp_path)
    assert (shown.series("big"), shown.series("small")) == ([(0, math.inf)], [(0, -math.inf)])


def test_it_takes_summary_writers_keywords_only(tmp_path):
    with EventStorage() as storage, TensorboardWriter(tmp_path, filename_suffix=".a", flush_secs=1):
        storage.put_scalar("x", 1)
    assert len(list(tmp_path.glob("events.out.tfevents.*.a"))) == 1
    with pytest.raises(ValueError, match="Did you mean flush_secs"):
        TensorboardWriter(tmp_path, flush_sec=1)


@pytest.mark.parametrize("fast", [True, False])
def test_a_late_value_and_a_shared_name_upset_no_server(tmp_path, fast, warnings):
    with EventStorage() as storage, TensorboardWriter(tmp_path, window_size=1) as writer:
        storage.put_histogram("x", [1, 2], cur_iter=10)
        storage.put_image("two", np.zeros((2, 2)))
        storage.put_image("two", np.ones((2, 2)))
        for step in (10, 20, 15, 30):
            storage.put_scalar("x", step, cur_iter=step)
            writer.write()
    with TensorBoard(tmp_path, fast) as server:
        shown = server.read(lambda shown: 30 in shown.steps("x"))
    assert shown.series("x") == [(10, 10), (15, 15), (20, 20), (30, 30)]
    assert list(shown.histograms) == [("x_2", 10)]
    assert shown.images["two", 0][0, :, 0].tolist() == [0, 0, 255, 255]
    assert not any("deliver" in line for line in warnings)


@pytest.mark.parametrize("share", [0, 0.02, 0.1, 0.5, 0.99])
def test_a_failed_read_at_a_resume_is_not_taken_for_damage(tmp_path, monkeypatch, share):
    def train(start, stop):
        with open_run(tmp_path, ["tensorboard", "record"], 1, start) as storage:
            for _ in range(start, stop):
                storage.put_scalar("x", start, smoothing_hint=False)
                storage.step()

    train(0, 8)
    (file,) = tmp_path.glob("events.out.*")
    with failing_read(monkeypatch, file, share * file.stat().st_size, ValueError("injected")):
        train(6, 9)
    assert read_tensorboard(tmp_path).scalars == [("x", i, 6 * (i >= 6)) for i in range(9)]
