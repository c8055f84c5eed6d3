"""Masking on the host. `gpu` encrypts and decrypts too, and must give the same bits."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fairmesh.crypto.fixed_point import decode, encode
from fairmesh.crypto.keystream import Stream, add_streams
from fairmesh.crypto.layout import Layout, Words


def encrypt(
    values: torch.Tensor,
    weights: Sequence[NDArray[np.float64]],
    streams: Sequence[Sequence[Stream]],
    layout: Layout,
    levels: bytes,
) -> list[Words]:
    """Encrypt each row of `values`, on as many bands as it has weights."""
    masked = []
    for row, row_weights, row_streams in zip(values.cpu().numpy(), weights, streams, strict=True):
        masked.append(encode(row, row_weights, layout, levels))
        add_streams(masked[-1], row_streams, layout.band_length)
    return masked


def decrypt(
    summed: Words,
    streams: Sequence[Stream],
    layout: Layout,
    levels: bytes,
    sellers: int,
    device: torch.device,
) -> torch.Tensor:
    words = summed.copy()
    add_streams(words, streams, layout.band_length)
    return torch.from_numpy(decode(words, layout, levels, sellers)).to(device)


def keystream(streams: Sequence[Stream], length: int, layout: Layout) -> Words:
    """What these streams add to the first `length` words. Only audits ask, so `gpu` has no such function."""
    words = np.zeros(length, np.uint32)
    add_streams(words, streams, layout.band_length)
    return words
