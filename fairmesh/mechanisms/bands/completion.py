"""The best whole model that a member can make from part of the shared one.

Bands are a random sample of the coordinates, so what was learnt on a share of them, divided by that share,
is an unbiased but noisy estimate of all that was learnt. The standalone model is another estimate. Each
tensor blends the two by their errors. A greedy buyer would do so anyway, so prices have to allow for it.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fairmesh.crypto.layout import BANDS
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.mechanisms.turn import Site, Turn

# A unit with more inputs than this averages some of the sampling noise away, and leans less on the standalone
# model. An update is worth more the closer its start is to the shared model, so training takes more noise.
TO_TRAIN, TO_EXPORT = 20, 80
# With fewer bands or values than these, a purchase is no model on its own.
_SCARCE_BANDS, _SCARCE_VALUES = 3, 5_000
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


def likeness(site: Site) -> float:
    """How far a member's own training stands in for everyone's. A little skew already biases it."""
    return evenness(site) ** 12


def _reliance(site: Site, bands: int) -> float:
    """On the standalone model. A member with skewed classes falls back on it only for want of bands."""
    if site.labelled_probes is None:  # nothing would show that the bolder blend had failed
        return evenness(site)
    scarce = max(_SCARCE_BANDS, BANDS * _SCARCE_VALUES / site.layout.size)
    want = min(1.0, scarce / bands) ** 3
    return evenness(site) * (want + (1 - want) * likeness(site))


def complete(
    turn: Turn, owned: Tensor, narrow: float, emphasis: Tensor | None = None, *, cautious: bool = False
) -> Weights:
    """`owned` and `emphasis` have an entry for each band."""
    emphasis = torch.ones(len(owned)) if emphasis is None else emphasis / emphasis.max()
    if not owned.any() or (owned * emphasis == 1).all():
        return turn.model
    learner, placement = turn.site.learner, placement_of(turn.site.layout)
    reliance = evenness(turn.site) if cautious else _reliance(turn.site, int(owned.sum()))
    wholes, shares = placement.shares @ emphasis, placement.shares @ (owned * emphasis)
    values = placement.spread(owned * emphasis)
    vectors = values, turn.model.values, learner.initial.values, turn.standalone.values
    parts = zip(learner.tensors, *(vector.split(list(learner.sizes)) for vector in vectors), strict=True)
    for index, (tensor, part, model, initial, alone) in enumerate(parts):
        whole = max(float(wholes[index]), _TINY)
        share = float(shares[index]) / whole
        noise = reliance * narrow / max(narrow, math.prod(tensor.shape[1:]))
        gain = 1 / (share + noise * (1 - share))
        torch.lerp(initial, model, part.mul_(gain / whole), out=part)
        part.add_(alone, alpha=1 - gain * share).sub_(initial, alpha=1 - gain * share)
    return replace(turn.model, values=values)


def hedge(turn: Turn, model: Weights, *others: Weights) -> Weights:
    """The model, the standalone one, their mean or another, whichever does best on labelled public probes."""
    site, learner = turn.site, turn.site.learner
    if not (probes := site.labelled_probes):
        return model
    mean = replace(model, values=model.values.lerp(turn.standalone.values, 0.5))
    candidates = (
        model,
        *(learner.calibrate(other, site.samples) for other in (*others, mean)),
        turn.standalone,
    )
    return max(candidates, key=lambda weights: learner.evaluate(weights, probes).get(learner.metric, 0))
