"""Sketches of words, by which a seller's account of its update is checked against its ciphertext.

Sketches are linear modulo 2^32, like the masks. A seller's plain words are its summed slice less its paywall,
plus, for each other member, what it sent less what it received and less the mask that the two share. Another
member knows each of those terms, and none of them reveals anything.
"""

from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from fairmesh.crypto.hashing import tagged_hash
from fairmesh.crypto.layout import Words

CHECKSUMS = 8
_CHUNK = 1 << 20  # so that a bucket's total is exact in a float64

Sketch = NDArray[np.int64]


class Projection:
    """A CountSketch of the wire: each word goes, with a random sign, into one of `size` buckets."""

    def __init__(self, length: int, size: int, seed: bytes) -> None:
        self.size = size
        self._buckets = np.empty(length, np.uint16)
        for start in range(0, length, _CHUNK):
            part = self._buckets[start : start + _CHUNK]
            noise = shake_128(tagged_hash("projection", seed, b"%d" % start)).digest(4 * len(part))
            part[:] = np.frombuffer(noise, "<u4") % (2 * size)

    def __call__(self, words: Words, start: int = 0) -> Sketch:
        """Of signed words that begin at `start` on the wire."""
        signed, buckets = words.view(np.int32), self._buckets[start : start + len(words)]
        totals = np.zeros(2 * self.size, np.int64)
        for at in range(0, len(words), _CHUNK):
            part = slice(at, at + _CHUNK)
            totals += np.bincount(buckets[part], signed[part], 2 * self.size).astype(np.int64)
        return totals[: self.size] - totals[self.size :]


def checksum_matrix(size: int, seed: bytes) -> NDArray[np.int64]:
    """Random combinations of a sketch's numbers. Draw them once the sketches are fixed."""
    noise = shake_128(tagged_hash("checksums", seed)).digest(CHECKSUMS * size)
    return np.frombuffer(noise, np.int8).reshape(CHECKSUMS, size).astype(np.int64)
