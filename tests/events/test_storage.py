import math
from decimal import Decimal

import numpy as np
import PIL.Image
import pytest
import torch
from fvcore.common.history_buffer import HistoryBuffer
from hypothesis import given
from hypothesis import strategies as st

from tests.support.readers import decode
from tests.support.writers import Collector
from writers import EventStorage, get_event_storage, has_event_storage
from writers.events.storage import buffer_of

pytestmark = pytest.mark.libraries


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40), st.integers(1, 12))
def test_history_has_the_numbers_of_fvcores(values, window):
    storage, theirs = EventStorage(max_history=8), HistoryBuffer(8)
    storage.put_scalar("x", 0)
    theirs.update(0, 0)
    ours = storage.history("x")
    for value in values:
        storage.step()
        storage.put_scalar("x", value)
        theirs.update(value, storage.iter)
    assert (ours.values(), ours.latest()) == (theirs.values(), theirs.latest())
    assert (ours.median(window), ours.avg(window)) == (theirs.median(window), theirs.avg(window))
    assert ours.global_avg() == pytest.approx(theirs.global_avg(), abs=1e-6)


def test_smoothing_goes_by_iterations():
    storage = EventStorage()
    for step, value in [(0, 9), (90, 5), (100, 1), (100, 2)]:
        storage.put_scalar("x", value, cur_iter=step)
    assert storage.count_samples("x") == 3
    assert storage.latest_with_smoothing_hint() == {"x": (2, 100)}
    assert storage.latest_with_smoothing_hint(1) == {"x": (1.5, 100)}


def test_the_mean_recovers_from_nan():
    storage = EventStorage()
    for value in (1, math.nan, 3, math.inf):
        storage.put_scalar("x", value)
    assert storage.history("x").global_avg() == 2


@pytest.mark.parametrize(
    "value",
    [
        2,
        2.0,
        np.float32(2),
        np.int64(2),
        np.array([[2]]),
        torch.tensor([2.0]).bfloat16(),
        Decimal(2),
    ],
)
def test_any_single_number_is_a_scalar(value):
    storage = EventStorage()
    for _ in range(2):
        storage.put_scalar("a", value)
        storage.put_scalars(b=value, self=value)
    assert storage.latest() == dict.fromkeys(["a", "b", "self"], (2.0, 0))


@pytest.mark.parametrize(
    ("put", "message"),
    [
        (lambda s: s.put_scalar("x", "1.5"), "scalar 'x': needs a number, not str"),
        (lambda s: s.put_scalar("x", None), "scalar 'x': needs a number, not NoneType"),
        (lambda s: s.put_scalar("x", torch.ones(2, 3)), r"scalar 'x': .* shape \(2, 3\)"),
        (lambda s: s.put_scalar("x", torch.tensor(1j)), "scalar 'x': needs real numbers"),
        (lambda s: s.put_scalar("x", 1.0, weight=-1), "scalar 'x': its weight"),
        (lambda s: s.put_scalar("x", 1.0, cur_iter="a"), "a step must be"),
        (lambda s: s.put_scalars(x=10**400), "scalar 'x': int too large"),
        (lambda s: s.put_scalars(fine=1, x=[1, 2]), "scalar 'x'"),
        (lambda s: s.put_scalars(x=1, smoothing_hint=False), "different smoothing_hint"),
        (lambda s: s.put_scalar(3, 1.0), "name must be a string"),
        (lambda s: s.put_scalar("\ud800", 1.0), "valid text"),
        (lambda s: s.put_image("i", torch.ones(5, 6, 7)), r"image 'i': .* shape \(5, 6, 7\)"),
        (lambda s: s.put_image("i", torch.ones(3, 0, 7)), "image 'i': needs CHW"),
        (lambda s: s.put_image("i", "cat.png"), "image 'i': needs real numbers, not str"),
        (lambda s: s.put_image("i", np.broadcast_to(0.0, (9000, 9000))), "limit of 256 MB"),
        (lambda s: s.put_histogram("h", [1], bins=0), "histogram 'h': bins must be"),
        (lambda s: s.define("x", reduce="meen"), "Did you mean mean"),
    ],
)
def test_a_wrong_put_says_why_and_costs_nothing(put, message):
    with EventStorage() as storage, Collector() as writer:
        storage.put_scalars(x=1)
        with pytest.raises((TypeError, ValueError), match=message):
            put(storage)
    assert (writer.scalars, writer.media) == ([("x", 0, 1)], [])


def test_scopes_nest_and_are_restored():
    storage = EventStorage()
    with pytest.raises(KeyError), storage.name_scope("val/"), storage.name_scope("coco"):
        storage.put_scalar("AP", 1)
        storage.history("missing")
    storage.put_scalar("loss", 1)
    assert list(storage.histories()) == ["val/coco/AP", "loss"]


def test_the_latest_matching_definition_wins():
    with EventStorage() as storage, Collector() as writer:
        for value in (1, 4, 2):
            storage.put_scalars(**{"a": value, "ab": value, "[metric]a": value})
        storage.define("ab", reduce="min")
        storage.define("a*", reduce="sum")
        storage.define("ab", reduce="max")
        storage.define("[metric]a", reduce="min")
    assert writer.scalars == [("a", 0, 7), ("ab", 0, 4), ("[metric]a", 0, 1)]


def test_the_current_storage():
    assert not has_event_storage()
    with EventStorage() as outer:
        with EventStorage(5) as inner:
            assert get_event_storage() is inner
        assert get_event_storage() is outer
    with pytest.raises(AssertionError):
        get_event_storage()


def test_hand_written_writers_get_the_type_that_was_put():
    storage = EventStorage(3)
    images = [
        torch.ones(3, 2, 2, requires_grad=True),
        np.ones((3, 2, 2)),
        PIL.Image.new("L", (2, 2)),
    ]
    for image in images:
        storage.put_image("i", image)
    storage.put_histogram("h", torch.tensor([0.0, 1, 4]), bins=2)
    assert [(n, type(i), s) for n, i, s in storage._vis_data] == [("i", type(i), 3) for i in images]
    assert not storage._vis_data[0][1].requires_grad
    assert storage._histograms == [
        {"tag": "h", "min": 0, "max": 4, "num": 3, "sum": 5, "sum_squares": 17, "global_step": 3}
        | {"bucket_limits": [2, 4], "bucket_counts": [2, 1]}
    ]
    storage.clear_images()
    storage._histograms.clear()
    assert storage._vis_data == storage._histograms == []


def test_a_reader_of_a_cut_view_is_warned(warnings):
    storage = EventStorage()
    buffer_of(storage).limit_backlog(1)
    for step in range(5):
        storage.put_image("i", np.zeros((600, 600), np.uint8), cur_iter=step)
    assert not warnings
    assert [step for _, _, step in storage._vis_data] == [3, 4]
    assert "3 oldest" in warnings[0]


@pytest.mark.parametrize("convert", [np.array, lambda a: a.transpose(2, 0, 1), torch.tensor])
def test_large_images_are_snapshots_also_in_memory_made_ready(convert):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 500, 400, 3), np.uint8)
    with EventStorage() as storage, Collector() as writer:
        for image in map(convert, pixels.copy()):
            storage.put_image("image", image)
            image[...] = 0
            writer.write()
            writer.flush()
    np.testing.assert_array_equal([decode(event.data) for event in writer.media], pixels)
    assert type(storage._vis_data[-1][1]) is type(image)
