"""What every back end must do, seen through its own reader."""

import math
from contextlib import contextmanager

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.backends import BACKENDS
from tests.support.versions import needs_a_prompt_wandb
from writers import Drop, EventStorage, Glob, IsIn, Prefix, WandbWriter

pytestmark = pytest.mark.libraries

every_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
DASHBOARDS = {name: backend for name, backend in BACKENDS.items() if backend.has_media}
every_dashboard = pytest.mark.parametrize("backend", DASHBOARDS.values(), ids=DASHBOARDS)


@pytest.fixture
def run(backend, tmp_path):
    @contextmanager
    def start(**options):
        with EventStorage() as storage, backend.make(tmp_path, **options) as writer:
            yield storage, writer

    return start


@every_backend
def test_each_value_is_shown_once_at_its_own_step(run, backend, tmp_path):
    with run() as (storage, writer):
        storage.define("eval/*", reduce="all")
        for step in range(40):
            storage.put_scalar("loss", step)
            if step in (9, 19, 29):
                storage.put_scalar("eval/AP", step + 0.5)
            if step == 29:
                storage.put_scalar("once", 7)
            if step in (19, 39):
                writer.write()
                storage.put_scalar("after_write", step)
                writer.write()
                writer.write()
            storage.step()
        storage.put_scalar("late", 3, cur_iter=2)
    shown = backend.read(tmp_path)
    assert shown.series("loss") == [(19, 9.5), (39, 29.5)]
    assert shown.series("eval/AP") == [(9, 9.5), (19, 19.5), (29, 29.5)]
    assert shown.series("once") == [(29, 7)]
    assert shown.series("after_write") == [(19, 19), (39, 39)]
    assert shown.series("late") == [(2, 3)]


@every_backend
def test_every_reduction(run, backend, tmp_path):
    expected = {"median": 2, "last": 2, "mean": 3.25, "sum": 11, "min": 1, "max": 8, "hint": 2}
    with run() as (storage, _):
        for name in expected.keys() - {"hint"}:
            storage.define(name, reduce=name)
        for value, weight in [(1, 2), (8, 2), (2, 4)]:
            for name in expected:
                storage.put_scalar(name, value, smoothing_hint=name != "hint", weight=weight)
            storage.step()
    assert sorted(backend.read(tmp_path).scalars) == sorted((k, 2, v) for k, v in expected.items())


@every_backend
def test_sparse_values_are_not_smoothed_together(run, backend, tmp_path):
    with run() as (storage, writer):
        for storage.iter, value in [(0, 0.75), (100, 0.5), (200, 0.125)]:
            storage.put_scalar("x", value)
            writer.write()
    assert backend.read(tmp_path).series("x") == [(0, 0.75), (100, 0.5), (200, 0.125)]


@every_backend
def test_nan_is_shown_and_the_curve_recovers(run, backend, tmp_path):
    with run(window_size=1) as (storage, writer):
        for value in (1, math.nan, 2):
            storage.put_scalars(loss=value, other=5)
            writer.write()
            storage.step()
    shown = backend.read(tmp_path)
    assert str(shown.series("loss")) == "[(0, 1.0), (1, nan), (2, 2.0)]"
    assert shown.steps("other") == [0, 1, 2]


@every_backend
def test_a_value_behind_the_newest_costs_no_other_point(run, backend, tmp_path):
    with run(window_size=1) as (storage, writer):
        for step in (10, 20, 15, 30):
            storage.put_scalar("x", step, cur_iter=step)
            writer.write()
    assert {(10, 10), (20, 20), (30, 30)} <= set(backend.read(tmp_path).series("x"))


@every_backend
def test_names_that_collide_both_survive(run, backend, tmp_path, warnings):
    rules = [(Glob("debug_*"), Drop()), (IsIn("loss") & ~IsIn("/"), Prefix("train"))]
    with run(rules=rules) as (storage, writer):
        for _ in range(2):
            storage.put_scalars(**{"loss": 1, "train/loss": 2, "iteration": 3, "debug_x": 4})
            writer.write()
            storage.step()
    shown = backend.read(tmp_path)
    assert {name: value for name, _, value in shown.scalars} == {
        "train/loss": 1,
        "train/loss_2": 2,
        "iteration_2": 3,
    }
    assert len(warnings) == 2 and "'train/loss' as 'train/loss_2'" in warnings[0]


@every_backend
def test_a_crash_loses_nothing(run, backend, tmp_path):
    with pytest.raises(ZeroDivisionError), run() as (storage, _):
        storage.put_scalar("loss", 4)
        storage.put_scalar("loss", 1 / 0)
    assert backend.read(tmp_path).scalars == [("loss", 0, 4)]


@every_backend
def test_a_closed_writer_ignores_every_call(run, backend, tmp_path, warnings):
    with run() as (storage, writer):
        storage.put_scalar("loss", 4)
        writer.write()
        assert writer.flush() or (isinstance(writer, WandbWriter) and needs_a_prompt_wandb.args[0])
        writer.close()
        storage.put_scalar("other", 5)
        writer.write()
        assert writer.flush()
    assert backend.read(tmp_path).scalars == [("loss", 0, 4)]
    assert not warnings


@every_dashboard
def test_every_form_of_an_image_gives_the_same_pixels(run, backend, tmp_path, warnings):
    hwc = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    chw = hwc.transpose(2, 0, 1)
    forms = {
        "numpy chw; as detectron2: puts": chw,
        "numpy_hwc": hwc,
        "torch": torch.tensor(chw),
        "float": (torch.tensor(chw) / 255).requires_grad_(),
        "half": torch.tensor(chw).half() / 255,
        "int64": chw.astype(np.int64),
        "pil": PIL.Image.fromarray(hwc),
        "lists": chw.tolist(),
    }
    with run() as (storage, _):
        for name, image in forms.items():
            storage.put_image(name, image, cur_iter=3)
        storage.put_image("mask", hwc[:, :, 0] > 99)
    images = backend.read(tmp_path).images
    for name in forms:
        np.testing.assert_array_equal(images[backend.legal(name), 3], hwc, name)
    np.testing.assert_array_equal(images["mask", 0], (hwc[:, :, 0] > 99) * 255)
    assert not warnings


@every_dashboard
def test_pixels_out_of_range_give_a_picture_and_one_warning(run, backend, tmp_path, warnings):
    with run() as (storage, _):
        for _ in range(2):
            storage.put_image("bytes", np.array([[0.0, 100, 255]]))
            storage.put_image("normalised", torch.tensor([[-2.0, 1, 2]]))
            storage.step()
    images = backend.read(tmp_path).images
    assert images["bytes", 1].tolist() == [[0, 100, 255]]
    assert images["normalised", 1].tolist() == [[0, 191, 255]]
    assert len(warnings) == 2 and "0 to 255" in warnings[0] and "-2 to 2" in warnings[1]


@every_dashboard
def test_media_are_as_they_were_put(run, backend, tmp_path):
    values = torch.ones(1, 2, 2)
    with run() as (storage, _), storage.name_scope("val"):
        storage.put_image("image", values)
        storage.put_histogram("histogram", values)
        values.zero_()
    shown = backend.read(tmp_path)
    assert (shown.images["val/image", 0] == 255).all()
    assert shown.histograms["val/histogram", 0] == (4, 1, 1)


@every_dashboard
def test_histograms_of_anything(run, backend, tmp_path):
    cases = {
        "nan": ([1, math.nan, 3, math.inf], (2, 1, 3)),
        "integers": (torch.arange(5), (5, 0, 4)),
        "numpy": (np.array([0.5, 2]), (2, 0.5, 2)),
        "matrix": (torch.arange(200.0).reshape(4, 50), (200, 0, 199)),
        "bfloat16": (torch.tensor([1, 2], dtype=torch.bfloat16), (2, 1, 2)),
        "bool": (np.array([True, False]), (2, 0, 1)),
        "vast": (np.array([-1e200, 1e200]), (2, -1e200, 1e200)),
    }
    with run() as (storage, _):
        for name, (values, _) in cases.items():
            storage.put_histogram(name, values)
        storage.put_histogram("empty", torch.empty(0))
        storage.put_histogram("all_nan", [math.nan])
        storage.put_scalar("loss", 1)
    shown = backend.read(tmp_path)
    assert shown.histograms == {(name, 0): summary for name, (_, summary) in cases.items()}
    assert shown.scalars == [("loss", 0, 1)]


@every_dashboard
def test_rules_cover_media_and_kinds_keep_apart(run, backend, tmp_path):
    with run(rules=[(IsIn("x"), Prefix("a")), (IsIn("y"), Drop())]) as (storage, _):
        storage.put_scalar("x", 1)
        storage.put_histogram("x", [1, 2])
        storage.put_image("x", np.zeros((2, 2)))
        storage.put_image("y", np.zeros((2, 2)))
    shown = backend.read(tmp_path)
    assert (shown.names(), [*shown.histograms], [*shown.images]) == (
        {"a/x"},
        [("x", 0)],
        [("a/x_2", 0)],
    )


@pytest.mark.parametrize("order", [1, -1])
def test_every_writer_gets_the_image_whatever_the_order(tmp_path, order):
    with EventStorage() as storage:
        listed = [backend.make(tmp_path) for backend in BACKENDS.values()][::order]
        storage.put_image("image", torch.rand(3, 8, 8))
        for writer in listed:
            writer.write()
            storage.clear_images()
        for writer in listed:
            writer.close()
    first, *others = [backend.read(tmp_path).images["image", 0] for backend in DASHBOARDS.values()]
    assert first.mean() > 64 and all((first == other).all() for other in others)
