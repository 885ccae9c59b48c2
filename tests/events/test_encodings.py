"""Our own PNG and binning against Pillow's and NumPy's."""

import io

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from writers.events.media import bins, png

pytestmark = pytest.mark.libraries


@settings(max_examples=150)
@given(
    arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4]))),
    st.permutations([0, 1, 2]),
    st.booleans(),
)
def test_a_png_has_every_pixel_whatever_the_order_in_memory(pixels, order, is_flipped):
    view = pixels.transpose(order).copy().transpose(np.argsort(order))
    view = view[::-1, ::-1, ::-1] if is_flipped else view
    data = png.encode(view)
    PIL.Image.open(io.BytesIO(data)).verify()
    decoded = np.asarray(PIL.Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(decoded.reshape(view.shape), view)


@settings(max_examples=200)
@given(
    arrays(
        st.sampled_from(["f2", "f4", "f8", ">f4", "i1", "u8", "?"]),
        st.tuples(st.integers(1, 4), st.integers(0, 12)),
    ),
    st.integers(1, 6),
)
def test_arrays_binned_together_get_the_bins_that_each_gets_alone(matrix, count):
    for row, together in zip(matrix, bins.bin_on_host(list(matrix), count), strict=True):
        (alone,) = bins.bin_on_host([row], count)
        finite = row[np.isfinite(row)].astype(float)
        assert together.counts == alone.counts == bins.Bins.decode(together.encode()).counts
        assert (sum(together.counts), together.non_finite) == (finite.size, row.size - finite.size)
        assert not finite.size or (together.min, together.max) == (finite.min(), finite.max())
        np.testing.assert_array_equal(together.edges(), bins.Bins(*alone[:6]).edges())


def test_bins_are_numpys_also_over_several_chunks(monkeypatch):
    monkeypatch.setattr(bins, "HOST_CHUNK", 1000)
    matrix = np.random.default_rng(0).normal(size=(3, 4321))
    for row, ours in zip(matrix, bins.bin_on_host(list(matrix), 50), strict=True):
        counts, edges = np.histogram(row, 50)
        assert ours.counts == list(counts) and ours.edges() == pytest.approx(edges)
        assert (ours.sum, ours.sum_squares) == pytest.approx((row.sum(), row @ row))


def test_whole_numbers_on_the_edges_leave_no_bin_empty():
    for count in range(1, 200):
        expected = [1] * (count - 1) + [2]
        assert bins.bin_on_host([np.arange(count + 1)], count)[0].counts == expected
        assert bins.bin_on_device(torch.arange(count + 1), count)[5:].tolist() == expected
