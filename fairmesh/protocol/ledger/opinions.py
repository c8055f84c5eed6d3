"""Subjective-logic opinions in basis points, and the packed rows in which the ledger stores them."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

SCALE = 10_000


class Topic(IntEnum):
    QUALITY = 0  # from benchmarks
    CONDUCT = 1  # from rounds


class Opinion(NamedTuple):
    belief: int = 0
    disbelief: int = 0

    @property
    def uncertainty(self) -> int:
        return SCALE - self.belief - self.disbelief


def pack_row(row: Iterable[Opinion]) -> bytes:
    """Four bytes for each member, in order of id."""
    return b"".join(struct.pack(">HH", *opinion) for opinion in row)


def unpack_row(packed: bytes) -> tuple[Opinion, ...]:
    return tuple(Opinion(*pair) for pair in struct.iter_unpack(">HH", packed))


def opinion_of(row: Sequence[Opinion], member: int) -> Opinion:
    """A row knows nothing of members who came after it."""
    return row[member] if member < len(row) else Opinion()


def upper_median(values: Iterable[int]) -> int:
    """Low only if more than half the values are, so it takes a majority to expel."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
