"""An update's coordinates in order of size."""

import numpy as np
import torch
from torch import Tensor


def magnitude_ranks(update: Tensor, seed: int) -> Tensor:
    """0 for the largest coordinate. Clipping makes ties common, so they are broken at random."""
    shuffled = np.random.default_rng(seed).permutation(len(update))
    # A magnitude's bits sort as it does, so one integer key holds it and its tie-break.
    keys = update.abs().numpy().view(np.int32).astype(np.int64) << 32 | shuffled
    ranks = np.empty(len(update), np.int64)
    ranks[np.argsort(-keys)] = np.arange(len(update))
    return torch.from_numpy(ranks)
