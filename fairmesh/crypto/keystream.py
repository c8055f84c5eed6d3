"""ChaCha20 keystreams, added to words in wire order.

Word w of the wire meets word w of each stream that covers its band (RFC 8439, zero nonce, counter from 0).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20

from fairmesh.crypto.layout import BANDS, BLOCK_WORDS, Words
from fairmesh.crypto.threads import share_out

# The noise of this many streams, for a piece of the wire, is still in the cache when it is added.
_AT_ONCE, _PIECE_WORDS = 12, 1 << 15
_ZEROS = memoryview(bytes(4 * _PIECE_WORDS))


class Stream(NamedTuple):
    key: bytes
    bands: range
    sign: int


def streams_by_band(streams: Sequence[Stream]) -> list[dict[int, Stream]]:
    """The streams that cover each band, by their place in `streams`."""
    by_band: list[dict[int, Stream]] = [{} for _ in range(BANDS)]
    for number, stream in enumerate(streams):
        for band in stream.bands:
            by_band[band][number] = stream
    return by_band


def add_streams(words: Words, streams: Sequence[Stream], band_length: int) -> None:
    """Add or subtract each stream in place, mod 2^32."""
    from fairmesh.crypto.loops import add_rows

    by_band = streams_by_band(streams)

    def add_bands(bands: range) -> None:
        noise = np.empty((_AT_ONCE, min(band_length, _PIECE_WORDS)), np.uint32)
        targets = [row.data.cast("B") for row in noise]
        ciphers: dict[int, CipherContext] = {}
        for band in bands:
            first, here = band * band_length, by_band[band]
            ciphers = {n: ciphers.get(n) or _cipher(stream.key, first) for n, stream in here.items()}
            draws = [cipher.update_into for cipher in ciphers.values()]
            signs = np.array([stream.sign for stream in here.values()], np.int32)
            for start in range(first, first + band_length, _PIECE_WORDS):
                piece = words[start : min(start + _PIECE_WORDS, first + band_length)]
                zeros = _ZEROS[: piece.nbytes]
                for done in range(0, len(draws), _AT_ONCE):
                    for draw, target in zip(draws[done : done + _AT_ONCE], targets, strict=False):
                        draw(zeros, target)
                    add_rows(piece, noise, signs[done : done + _AT_ONCE])

    share_out(add_bands, range(len(words) // band_length), len(words))


def _cipher(key: bytes, first_word: int) -> CipherContext:
    counter_and_nonce = (first_word // BLOCK_WORDS).to_bytes(16, "little")
    return Cipher(ChaCha20(key, counter_and_nonce), None).encryptor()
