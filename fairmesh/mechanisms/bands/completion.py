"""The best whole model that a member can make from part of the shared one.

Bands are a random sample of the coordinates, so what was learnt on a share of them, divided by that share,
is an unbiased but noisy estimate of all that was learnt. The standalone model is another estimate. Each
tensor blends the two by their errors. A greedy buyer would do so anyway, so prices have to allow for it.
"""

import math

import torch
from torch import Tensor

from fairmesh.crypto.layout import BANDS
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.mechanisms.shared_sum import Holdings
from fairmesh.mechanisms.turn import Site, Turn

# A unit with more inputs than this averages some of the sampling noise away, and leans less on the standalone
# model. An update is worth more the closer its start is to the shared model, so training takes more noise.
TO_TRAIN, TO_EXPORT = 20, 80
_TINY = 1e-12


def evenness(site: Site) -> float:
    """The effective share of the classes that a member's rows cover."""
    classes = site.learner.schema.classes
    if not classes or site.learner.privacy:  # the privacy budget doesn't cover class counts
        return 1.0
    rows = len(site.samples)
    entropy = float(torch.special.entr(site.samples.targets.bincount() / rows).sum())
    # Miller and Madow's correction: a few rows look uneven by chance.
    return min(1.0, math.exp(entropy + (len(classes) - 1) / (2 * rows)) / len(classes))


def complete(turn: Turn[Holdings], shared: Tensor, narrow: float, emphasis: Tensor | None = None) -> Tensor:
    """From `shared`, on the bands that the member holds. `emphasis` has an entry for each band."""
    owned = turn.memory.held > 0
    emphasis = torch.ones(BANDS) if emphasis is None else emphasis / emphasis.max()
    if not owned.any() or (owned * emphasis == 1).all():
        return shared
    learner, placement = turn.site.learner, placement_of(turn.site.layout)
    reliance = evenness(turn.site)  # on the standalone model
    wholes, shares = placement.shares @ emphasis, placement.shares @ (owned * emphasis)
    values = placement.spread(owned * emphasis)
    vectors = values, shared, learner.initial.values, turn.standalone.values
    parts = zip(learner.tensors, *(vector.split(list(learner.sizes)) for vector in vectors), strict=True)
    for index, (tensor, part, model, initial, alone) in enumerate(parts):
        whole = max(float(wholes[index]), _TINY)
        share = float(shares[index]) / whole
        noise = reliance * narrow / max(narrow, math.prod(tensor.shape[1:]))
        gain = 1 / (share + noise * (1 - share))
        torch.lerp(initial, model, part.mul_(gain / whole), out=part)
        part.add_(alone, alpha=1 - gain * share).sub_(initial, alpha=1 - gain * share)
    return values
