"""Floats to 32-bit words in wire order, and back.

A tensor's level L stands for the range 2^e with e = 4L - 132, and a word counts steps of 2^(e - 30).
Products are taken in float64, where the powers of two are exact at every level.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from fairmesh.crypto.errors import BrokenSum, CryptoError, NotFinite, OutOfRange
from fairmesh.crypto.layout import BANDS, Layout, Words
from fairmesh.crypto.threads import share_out

MAX_LEVEL = 65
FULL_SCALE = 1 << 30

_Plan = tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]


def declare(peaks: torch.Tensor) -> bytes:
    """The least level that covers each tensor's peak; 0 for one that is all zero."""
    return bytes(_level(tensor, peak) for tensor, peak in enumerate(peaks.tolist()))


def evened(levels: bytes) -> bytes:
    """Nearer the highest, so that words compare across tensors. It costs at most eight of their 30 bits."""
    return bytes(min(max(levels), level + 2) if level else max(levels) for level in levels)


def scales(levels: bytes) -> list[float]:
    """Words per unit. That of level 0 throws anything but zero out of range."""
    return [math.ldexp(1, 162 - 4 * level if level else 600) for level in levels]


def reaches(levels: bytes, sellers: int) -> list[int]:
    """The largest word of an honest sum: each seller's rounding may add to the full scale."""
    # At the top level, a larger word would decode to infinity.
    special = {0: 0, MAX_LEVEL: FULL_SCALE - 33}
    return [special.get(level, FULL_SCALE + sellers) for level in levels]


def encode(values: NDArray[np.float32], weights: NDArray[np.float64], layout: Layout, levels: bytes) -> Words:
    """Quantise the first `len(weights)` bands."""
    from fairmesh.crypto import loops

    wire = np.empty((len(weights), layout.band_length), np.int32)
    by_slot = np.tile(np.pad(weights, (0, BANDS - len(weights)))[layout.permutation], 2)
    values, plan = np.ascontiguousarray(values), _plan(layout, scales(levels), [FULL_SCALE] * len(levels))

    def encode_rows(rows: range) -> None:
        fault = loops.quantise(values, by_slot, wire, *plan, rows.start, rows.stop)
        if fault != loops.NO_FAULT:
            raise explain_refusal(values, layout, fault)

    share_out(encode_rows, range(layout.band_length), layout.size)
    return wire.reshape(-1).view(np.uint32)


def explain_refusal(values: NDArray[np.float32] | torch.Tensor, layout: Layout, at: int) -> CryptoError:
    """Why the value at this coordinate can't be encoded."""
    return (OutOfRange if math.isfinite(values[at]) else NotFinite)(layout.tensor_at(at))


def decode(words: Words, layout: Layout, levels: bytes, sellers: int) -> NDArray[np.float32]:
    """Turn a prefix of bands into a whole vector, with zeros for the other bands."""
    from fairmesh.crypto import loops

    wire = words.view(np.int32).reshape(-1, layout.band_length)
    values = np.empty(layout.size, np.float32)
    plan = _plan(layout, [1 / scale for scale in scales(levels)], reaches(levels, sellers))

    def decode_rows(rows: range) -> None:
        if not loops.restore(wire, values, *plan, rows.start, rows.stop):
            raise BrokenSum

    share_out(decode_rows, range(layout.band_length), layout.size)
    return values


def _plan(layout: Layout, steps: list[float], limits: list[int]) -> _Plan:
    return layout.offsets, layout.slots, np.array(layout.starts), np.array(steps), np.array(limits)


def _level(tensor: int, peak: float) -> int:
    if not peak <= 2.0**128:
        raise NotFinite(tensor)
    if not peak:
        return 0
    fraction, exponent = math.frexp(peak)
    if fraction == 0.5:
        exponent -= 1
    return max(1, math.ceil((exponent + 132) / 4))
