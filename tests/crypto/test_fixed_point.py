from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fairmesh.crypto.errors import BrokenSum, NotFinite, OutOfRange
from fairmesh.crypto.fixed_point import declare, decode, encode
from fairmesh.crypto.layout import BANDS, Layout

finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
WHOLE = np.ones(BANDS)


def levels_of(values, layout):
    return declare(layout.peaks(values))


def flatten(tensors):
    return torch.tensor([x for tensor in tensors for x in tensor]), Layout([len(t) for t in tensors], seed=0)


def slow_encode(values, weights, layout, levels):
    wire = np.zeros((BANDS, layout.band_length), np.int64)
    bands = layout.spread(torch.arange(BANDS)).tolist()
    for i, (x, band, level) in enumerate(
        zip(values.tolist(), bands, np.repeat(list(levels), layout.sizes), strict=True)
    ):
        if band < len(weights):
            wire[band, i // 64] = round(float(weights[band]) * x * 2.0 ** (30 - (4 * int(level) - 132)))
    return wire[: len(weights)].ravel() % 2**32


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(finite, max_size=4), min_size=1, max_size=4).filter(any))
def test_declares_the_least_level(tensors):
    peaks = [max(map(abs, tensor), default=0) for tensor in tensors]
    least = [
        next(L for L in range(1, 66) if peak <= Fraction(2) ** (4 * L - 132)) if peak else 0 for peak in peaks
    ]
    assert list(levels_of(*flatten(tensors))) == least


def test_a_power_of_two_belongs_to_the_lower_level():
    assert list(levels_of(*flatten([[1.0], [1 + 2**-23], [-16.0], [2**-149], [3.4e38]]))) == [
        33,
        34,
        34,
        1,
        65,
    ]


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("weight", [1, 0])
def test_a_value_that_is_not_finite_names_its_tensor(bad, weight):
    values, layout = flatten([[1.0], [], [0.5] * 99 + [bad], [1.0]])
    with pytest.raises(NotFinite) as declaring:
        levels_of(values, layout)
    with pytest.raises(NotFinite) as encoding:
        encode(values.numpy(), weight * WHOLE, layout, bytes([33] * 4))
    assert declaring.value.tensor == encoding.value.tensor == 2


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 63, 64, 65, 1000, 33_000]), st.integers(-150, 127)), max_size=3
    ),
    st.one_of(st.lists(st.floats(-1, 1), max_size=BANDS), st.floats(0, 1).map(lambda w: [w] * BANDS)),
)
def test_encoding_matches_the_slow_version(shapes, weights):
    rng = np.random.default_rng(0)
    values, layout = flatten([[0.3], *((rng.uniform(-1, 1, n) * 2.0**power).tolist() for n, power in shapes)])
    levels = levels_of(values, layout)
    words = encode(values.numpy(), np.array(weights), layout, levels)
    assert np.array_equal(words, slow_encode(values, weights, layout, levels))

    exact = values.double() * layout.spread(
        torch.tensor(weights + [0] * (BANDS - len(weights)), dtype=torch.float64)
    )
    half_step = np.repeat([2.0 ** (4 * level - 163) for level in levels], layout.sizes)
    error = abs(decode(words, layout, levels, sellers=1) - exact.numpy())
    assert (error <= (half_step + 2.0**-24 * abs(exact.numpy()) + 2.0**-150) * 1.000001).all()


@pytest.mark.parametrize("x", [2**-149, -(2**-128), 1.0, -16.0, np.finfo("f4").max, np.finfo("f4").min, 0.0])
def test_the_ends_of_every_range_come_back_exactly(x):
    values, layout = flatten([[float(x)]])
    levels = levels_of(values, layout)
    assert decode(encode(values.numpy(), WHOLE, layout, levels), layout, levels, 1).tolist() == [x]


def test_the_range_binds_the_weighted_value():
    values, layout = flatten([[0.0], [4.0]])
    levels = bytes([0, 33])
    assert decode(encode(values.numpy(), WHOLE / 4, layout, levels), layout, levels, 1).tolist() == [0, 1]
    for weight in (0.25 + 1e-12, -0.25 - 1e-12, 1.0, 1e300):
        with pytest.raises(OutOfRange):
            encode(values.numpy(), weight * WHOLE, layout, levels)


def test_level_zero_admits_only_zero():
    values, layout = flatten([[1.0], [2**-149]])
    with pytest.raises(OutOfRange) as refusal:
        encode(values.numpy(), WHOLE * 1e-9, layout, bytes([33, 0]))
    assert refusal.value.tensor == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("level", "reach"), [(33, 2**30 + 5), (0, 0), (65, 2**30 - 33)])
def test_a_word_beyond_honest_reach_is_a_broken_sum(level, reach, sign):
    layout = Layout([1024], seed=0)
    words = np.full(1024, sign * reach, np.int32)
    assert np.isfinite(decode(words.view(np.uint32), layout, bytes([level]), sellers=5)).all()
    words[700] += sign
    with pytest.raises(BrokenSum):
        decode(words.view(np.uint32), layout, bytes([level]), sellers=5)


def test_padding_must_sum_to_zero():
    words = np.zeros(1024, np.uint32)
    words[-1] = 1
    with pytest.raises(BrokenSum):
        decode(words, Layout([100], seed=0), bytes([33]), sellers=3)
