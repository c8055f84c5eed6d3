"""CountSketch: a short linear projection that roughly keeps lengths and inner products."""

from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# A sketch is at least this many times shorter than the model, so that it never gives an update back.
_SHRINKAGE = 8
_CHUNK = 1 << 20


def sketch_size(parameters: int, most: int) -> int:
    return max(1, min(most, parameters // _SHRINKAGE))


def count_sketch(values: Tensor, size: int, seed: bytes) -> NDArray[np.float64]:
    """Each value goes, with a random sign, into one of `size` buckets. Every machine draws the same."""
    sketch = np.zeros(2 * size)
    for number, chunk in enumerate(values.split(_CHUNK)):
        draws = np.frombuffer(shake_128(seed + number.to_bytes(4)).digest(4 * len(chunk)), "<u4")
        sketch += np.bincount(draws % (2 * size), chunk.numpy(), 2 * size)
    return sketch[:size] - sketch[size:]
