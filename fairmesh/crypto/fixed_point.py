"""Floats to 32-bit words in wire order, and back.

A tensor's level L stands for the range 2^e with e = 4L - 132, and a word counts steps of 2^(e - 30).
Products are taken in float64, where the powers of two are exact at every level.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from fairmesh.crypto.errors import BrokenSum, CryptoError, NotFinite, OutOfRange
from fairmesh.crypto.layout import BANDS, BLOCK_WORDS, Layout, Words
from fairmesh.crypto.threads import share_out

MAX_LEVEL = 65
FULL_SCALE = 1 << 30
_TILE_ROWS = 512
_TILE_WORDS = _TILE_ROWS * BANDS
_ROW = np.dtype((np.void, 4 * BANDS))  # a row as one item, which numpy moves with a single memcpy
# Adding this rounds a float64 to the nearest integer, ties to even, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**52


def declare(peaks: torch.Tensor) -> bytes:
    """The least level that covers each tensor's peak; 0 for one that is all zero."""
    return bytes(_level(tensor, peak) for tensor, peak in enumerate(peaks.tolist()))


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
    bands = len(weights)
    wire = np.empty((bands, layout.band_length), np.int32)
    padded = np.zeros(BANDS)
    padded[:bands] = weights
    common = padded[0] if (padded == padded[0]).all() else None
    table = padded[layout.rotations]
    slots = layout.slots[:bands]
    scale = scales(levels)

    @np.errstate(all="ignore")
    def encode_tiles(rows: range) -> None:
        exact, rounded = np.empty(_TILE_WORDS), np.empty(_TILE_WORDS, np.int32)
        rotator = _Rotator()
        for row in rows:
            offsets = layout.offsets[row : row + _TILE_ROWS]
            first = row * BANDS
            source = values[first : first + _TILE_WORDS]
            tile = exact[: len(offsets) * BANDS]
            tile[: len(source)] = source
            tile[len(source) :] = 0
            if common is None:
                tile *= table.take(offsets, axis=0).reshape(-1)
            for tensor, start, stop in layout.segments(first, first + len(tile)):
                part = tile[start - first : stop - first]
                part *= scale[tensor] if common is None else scale[tensor] * common
            if not (tile.min() >= -FULL_SCALE and tile.max() <= FULL_SCALE):
                raise explain_refusal(values, layout, first + int(np.argmin(abs(tile) <= FULL_SCALE)))
            tile += _ROUNDER
            rounded[: len(tile)] = tile.view(np.int64)
            rotated = rotator.rotate_right(rounded, offsets)
            if bands == BANDS:
                wire[layout.permutation, row : row + _TILE_ROWS] = rotated.T
            else:
                wire[:, row : row + _TILE_ROWS] = rotated.T[slots]

    share_out(encode_tiles, range(0, layout.band_length, _TILE_ROWS), layout.size)
    return wire.reshape(-1).view(np.uint32)


def explain_refusal(values: NDArray[np.float32] | torch.Tensor, layout: Layout, at: int) -> CryptoError:
    """Why the value at this coordinate can't be encoded."""
    return (OutOfRange if math.isfinite(values[at]) else NotFinite)(layout.tensor_at(at))


def decode(words: Words, layout: Layout, levels: bytes, sellers: int) -> NDArray[np.float32]:
    """Turn a prefix of bands into a whole vector, with zeros for the other bands."""
    wire = words.view(np.int32).reshape(-1, layout.band_length)
    values = np.empty(layout.size, np.float32)
    slots = layout.slots[: len(wire)]
    scale, reach = scales(levels), reaches(levels, sellers)

    def decode_tiles(rows: range) -> None:
        # Padded to an odd number of cache lines, like the rotator's rows.
        by_slot = np.zeros((BANDS, _TILE_ROWS + BLOCK_WORDS), np.int32)[:, :_TILE_ROWS]
        rotator = _Rotator()
        for row in rows:
            offsets = layout.offsets[row : row + _TILE_ROWS]
            first = row * BANDS
            by_slot[slots, : len(offsets)] = wire[:, row : row + _TILE_ROWS]
            tile = rotator.rotate_right(by_slot.T.ravel(), BANDS - offsets).ravel()
            for tensor, start, stop in layout.segments(first, first + len(tile)):
                part = tile[start - first : stop - first]
                if part.min() < -reach[tensor] or part.max() > reach[tensor]:
                    raise BrokenSum
                np.multiply(part, 1 / scale[tensor], values[start:stop])
            if first + len(tile) > layout.size and tile[max(0, layout.size - first) :].any():
                raise BrokenSum

    share_out(decode_tiles, range(0, layout.band_length, _TILE_ROWS), layout.size)
    return values


def _level(tensor: int, peak: float) -> int:
    if not peak <= 2.0**128:
        raise NotFinite(tensor)
    if not peak:
        return 0
    fraction, exponent = math.frexp(peak)
    if fraction == 0.5:
        exponent -= 1
    return max(1, math.ceil((exponent + 132) / 4))


class _Rotator:
    """Rotates each row of a tile by its own amount: writes it twice, end to end, and keeps the middle."""

    # An odd number of cache lines, or a column would crowd into a few sets of the L1 cache.
    _STRIDE = 144
    _ROW_STARTS = np.arange(_TILE_ROWS) * _STRIDE

    def __init__(self) -> None:
        length = _TILE_ROWS * self._STRIDE
        words = np.empty(length + 2 * BANDS, np.int32)
        self._rotated = words[:length].reshape(_TILE_ROWS, -1)[:, BANDS : 2 * BANDS]
        self._first = np.ndarray((length + BANDS,), _ROW, words, strides=(4,))
        self._second = self._first[BANDS:]

    def rotate_right(self, tile: NDArray[np.int32], shifts: NDArray[np.uint8]) -> NDArray[np.int32]:
        """The result is valid until the next call."""
        places = self._ROW_STARTS[: len(shifts)] + shifts
        self._first[places] = self._second[places] = tile.view(_ROW)[: len(shifts)]
        return self._rotated[: len(shifts)]
