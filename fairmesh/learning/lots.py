"""Drawing rows by lot, so that a row's fate depends on nothing but the row."""

from collections import Counter
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor

from fairmesh.learning.samples import Samples

_KEY_BYTES = 16


def keys_of(inputs: Tensor, targets: Tensor) -> Tensor:
    """A hash of each row."""
    rows = zip(_bytes_by_row(inputs), _bytes_by_row(targets), strict=True)
    digests = bytearray().join(
        blake2b(x.tobytes() + y.tobytes(), digest_size=_KEY_BYTES).digest() for x, y in rows
    )
    return torch.frombuffer(digests, dtype=torch.uint8).view(-1, _KEY_BYTES)


def draw_lots(samples: Samples, seed: int) -> Tensor:
    """A number from 0 up to 1 for each row, whatever the order or the number of the others.

    Copies of a row draw different lots, or a table of few distinct rows would lose whole kinds to a hold-out.
    """
    if not len(samples):
        return torch.empty(0, dtype=torch.float64)
    copies: Counter[bytes] = Counter()
    lots = np.empty(len(samples))
    keys = keys_of(samples.inputs, samples.targets) if samples.keys is None else samples.keys
    for place, row in enumerate(map(bytes, keys.numpy())):
        copies[row] += 1
        drawn = blake2b(b"%d %d " % (seed, copies[row]) + row, digest_size=6).digest()
        lots[place] = int.from_bytes(drawn) / 2**48
    return torch.from_numpy(lots)


def set_aside(samples: Samples, share: float, seed: int) -> tuple[Samples, Samples | None]:
    """The rest, and the rows whose lots fall below `share`; None if that is none of them, or all."""
    lots, order = draw_lots(samples, seed).sort()
    count = int((lots < share).sum())
    if count in (0, len(samples)):
        return samples.take(order), None
    return samples.take(order[count:]), samples.take(order[:count])


def _bytes_by_row(values: Tensor) -> np.ndarray:
    # A lone number cut from a table counts as contiguous, yet keeps a stride that `view` refuses.
    flat = values.contiguous().as_strided((values.numel(),), (1,))
    return flat.view(torch.uint8).view(len(values), -1).numpy()
