"""Ciphertext on its way to the host. Its first words can be sealed and sent while the rest is copied."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from fairmesh.crypto.layout import Words

PIECE_WORDS = 1 << 22


class Transfer:
    def __init__(self, words: Words, arrivals: Sequence[Any] = ()) -> None:
        """`arrivals` has a device event for each piece; none if the words were made on the host."""
        self._words = words
        self._arrivals = arrivals

    @classmethod
    def start(cls, words: torch.Tensor) -> Self:
        """Queue the copy of int32 words to pinned memory, and return at once."""
        host, arrivals = torch.empty(len(words), dtype=words.dtype, pin_memory=words.is_cuda), []
        with torch.cuda.device_of(words):
            for target, piece in zip(host.split(PIECE_WORDS), words.split(PIECE_WORDS), strict=True):
                target.copy_(piece, non_blocking=True)
                arrivals.append(torch.get_device_module(words.device).Event())
                arrivals[-1].record()
        return cls(host.numpy().view(np.uint32), arrivals)

    def read(self, start: int = 0, stop: int | None = None) -> Words:
        """Waits only for the pieces up to `stop`."""
        needed = -(-(len(self._words) if stop is None else stop) // PIECE_WORDS)
        for arrival in self._arrivals[:needed]:
            arrival.synchronize()
        return self._words[start:stop]
