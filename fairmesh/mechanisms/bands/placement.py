"""Puts a model's smallest tensors in the first bands.

A unit with many inputs averages out the ones that a buyer lacks. Biases, norms and the output layer can't, so
a sample of them would make a model good or bad by luck, and a greedy buyer would fit them anew.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from fairmesh.crypto.layout import BANDS, Layout

_SMALL_SHARE = 1 / 16  # of the model, for all small tensors together
_FEWEST_BANDS = 4  # over which they are spread; they fill at most half of their bands


class Placement:
    """Each small tensor's values in later bands trade places with large tensors' values in the first."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        sizes = torch.tensor(layout.sizes)
        # Tensors of one size are all small or all large.
        self._small = (sizes * (sizes <= sizes[:, None])).sum(1) <= _SMALL_SHARE * layout.size
        first = max(_FEWEST_BANDS, math.ceil(2 * BANDS * int(sizes[self._small].sum()) / layout.size))
        early = layout.spread(torch.arange(BANDS) < first)
        small = torch.cat([flag.expand(size) for flag, size in zip(self._small, layout.sizes, strict=True)])
        movers, room = (small & ~early).nonzero()[:, 0], (early & ~small).nonzero()[:, 0]
        movers = movers[: len(room)]
        self._pairs = torch.stack(
            [movers, room[torch.arange(len(movers)) * len(room) // max(1, len(movers))]]
        )
        bands = self.spread(torch.arange(BANDS, dtype=torch.uint8)).split(list(layout.sizes))
        # For each tensor, the share of its values in each band.
        self.shares = torch.stack([part.bincount(minlength=BANDS) / max(1, len(part)) for part in bands])

    def swap(self, values: Tensor) -> Tensor:
        """In place, from the model's order to the sum's, or back."""
        values[self._pairs] = values[self._pairs.flip(0)]
        return values

    def spread(self, per_band: Tensor) -> Tensor:
        """Give each of the model's coordinates its band's entry."""
        return self.swap(self._layout.spread(per_band))

    def widen(self, peaks: Tensor) -> Tensor:
        """From each tensor's peak, bounds on what takes its place in the sum."""
        return torch.where(self._small, peaks.max(), torch.maximum(peaks, (peaks * self._small).max()))


placement_of = lru_cache(4)(Placement)
