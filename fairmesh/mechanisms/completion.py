"""The best whole model that a member can make from part of the shared one.

Bands are a random sample of the coordinates, so what was learnt on a share of them, divided by that share,
is an unbiased but noisy estimate of all that was learnt. The standalone model is another estimate. Each
tensor blends the two by their errors. A greedy buyer would do so anyway, so prices have to allow for it.
"""

import math
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from fairmesh.chain.opinions import SCALE
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.placement import placement_of
from fairmesh.mechanisms.turn import Site, Turn

# A unit with more inputs than this averages some of the sampling noise away, and leans less on the standalone
# model. An update is worth more the closer its start is to the shared model, so training takes more noise.
_TO_TRAIN, _TO_EXPORT = 20, 80
_CAUTION = 2.5
# With more bands than this, of a model this large, training fits the shared model to a member's sample of it.
_FITTING_BANDS, _WIDE_MODEL = 3, 100_000
# From 0, for the shared model as it is, to 1, for the mean of the members' models.
_TAPER, _CAUTIOUS_TAPER = 0.8, 0.5
_SMALLEST_MODEL = _WIDE_MODEL / 8  # a smaller one is priced alike
_UNLABELLED_STRICTNESS = 0.4
_PULLS = (0.2, 0.5)  # towards the standalone model
_TINY = 1e-12


def strictness(parameters: int, *, labelled: bool) -> int:
    """Basis points of a gap in reputation that cost bands.

    A small model's bands hold less. Without labelled probes, gaps are less sure and a member can't check what
    it made of its bands.
    """
    size = min(1, max(_SMALLEST_MODEL, parameters) / _WIDE_MODEL)
    return round(SCALE * size * size * (1 if labelled else _UNLABELLED_STRICTNESS))


def evenness(site: Site) -> float:
    """The effective share of the classes that a member's rows cover."""
    classes = site.learner.schema.classes
    if not classes or site.learner.privacy:  # the privacy budget doesn't cover class counts
        return 1.0
    rows = len(site.samples)
    entropy = float(torch.special.entr(site.samples.targets.bincount() / rows).sum())
    # Miller and Madow's correction: a few rows look uneven by chance.
    return min(1.0, math.exp(entropy + (len(classes) - 1) / (2 * rows)) / len(classes))


def to_train(turn: Turn, owned: Tensor) -> Weights:
    return complete(turn, owned, _TO_TRAIN * _misfit(turn, owned) ** 3)


def to_export(turn: Turn, owned: Tensor, use: Tensor) -> Weights:
    """`use` says, for each band, how much the members' training relied on it."""
    if turn.site.labelled_probes:
        return complete(turn, owned, _TO_EXPORT * _misfit(turn, owned) ** 2, use.pow(_TAPER))
    # Nothing can check the result, so a member whose standalone model knows most classes leans on it more.
    narrow = _TO_EXPORT * max(1, _CAUTION * evenness(turn.site))
    return complete(turn, owned, narrow, use.pow(_CAUTIOUS_TAPER))


def _misfit(turn: Turn, owned: Tensor) -> float:
    """1 for a sample too small to be fitted, and less the larger it is.

    The fit can fail a member with little weight in the sum, so it is relied on only where `hedge` can tell.
    """
    bands = int(owned.sum()) * min(1, turn.site.layout.size / _WIDE_MODEL)
    return _FITTING_BANDS / max(_FITTING_BANDS, bands) if turn.site.labelled_probes else 1


def complete(turn: Turn, owned: Tensor, narrow: float, emphasis: Tensor | None = None) -> Weights:
    """`owned` and `emphasis` have an entry for each band."""
    emphasis = torch.ones(len(owned)) if emphasis is None else emphasis / emphasis.max()
    if not owned.any() or (owned * emphasis == 1).all():
        return turn.model
    learner, placement, even = turn.site.learner, placement_of(turn.site.layout), evenness(turn.site)
    wholes, shares = placement.shares @ emphasis, placement.shares @ (owned * emphasis)
    values = placement.spread(owned * emphasis)
    vectors = values, turn.model.values, learner.initial.values, turn.standalone.values
    parts = zip(learner.tensors, *(vector.split(list(learner.sizes)) for vector in vectors), strict=True)
    for index, (tensor, part, model, initial, alone) in enumerate(parts):
        whole = max(float(wholes[index]), _TINY)
        share = float(shares[index]) / whole
        noise = even * narrow / max(narrow, math.prod(tensor.shape[1:]))
        gain = 1 / (share + noise * (1 - share))
        torch.lerp(initial, model, part.mul_(gain / whole), out=part)
        part.add_(alone, alpha=1 - gain * share).sub_(initial, alpha=1 - gain * share)
    return replace(turn.model, values=values)


def hedge(turn: Turn, model: Weights) -> Weights:
    """The model, the standalone one or one between them, whichever does best on labelled public probes."""
    site, learner = turn.site, turn.site.learner
    if not (probes := site.labelled_probes):
        return model
    blends = (replace(model, values=model.values.lerp(turn.standalone.values, pull)) for pull in _PULLS)
    candidates = chain(
        [model], (learner.calibrate(blend, site.samples) for blend in blends), [turn.standalone]
    )
    return max(candidates, key=lambda weights: learner.evaluate(weights, probes).get(learner.metric, 0))
