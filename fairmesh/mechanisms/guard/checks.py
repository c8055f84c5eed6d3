"""One member's checks of an opened sum. Each gives a multiple of what the member tolerates.

The yardstick is the member's own update of the same round: an honest sum is an average of such updates.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.bands.completion import evenness
from fairmesh.mechanisms.guard.inquiry import Inquiry
from fairmesh.mechanisms.turn import Site

_LENGTH = 2.5  # times the member's own step
_FEWEST_ROWS, _MOST_ROWS, _KEEN_ROWS = 64, 256, 512
# The share of the member's own progress that a sum may lack; and the least that progress is taken to be, as
# a share of what has been reached, since late in a run it is mostly noise.
# In a usual round, in the audit, and in an inquiry:
_CALM, _AUDIT, _KEEN = (0.25, 0.4), (0.25, 0.25), (0.2, 0.2)
# A test's sellers count alike, so on rows that flatter nobody one cheat in six stands well apart.
_FREE_LAG, _LAG_A_GRADE = 0.09, 0.06
_REGRESSION_SCALE = 3.0  # brings a covariance of standardised values to the size of a logit


@dataclass(frozen=True)
class Rows:
    samples: Samples
    flattery: float  # the share of the member's own progress that an honest sum can't be expected to match
    floor: float  # progress in logits below which shares mean nothing


@dataclass(frozen=True)
class Footing:
    """How a member stands to a sum's sellers."""

    pace: float  # their mean number of steps, as a multiple of its own
    par: float  # the same for reputation
    missed: int  # earlier sums, whose steps this one also holds

    @property
    def lead(self) -> float:
        """A member with more rows or a better reputation than the sellers rightly outpaces their sum."""
        return max(0.0, 1 - math.sqrt(self.pace), 1 - self.par)

    @property
    def deficit(self) -> float:
        """By what share an honest sum outpaces a member with fewer steps. Fitted up to half as many."""
        return math.pow(min(2.0, max(1.0, self.pace)), 0.4) - 1


def rows_for(site: Site, number: int, *, keen: bool = False) -> Rows | None:
    """Labelled public probes if there are any. Otherwise the member's own."""
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, len(site.samples) * site.learner.training.epochs // 4))
    count = _KEEN_ROWS if keen else count
    generator = torch.Generator().manual_seed(site.seed_for("check", number))

    def draw(samples: Samples) -> Samples:
        return samples.take(torch.randperm(len(samples), generator=generator)[:count])

    if probes := site.labelled_probes:
        return Rows(draw(probes), flattery=0.0, floor=1.0)
    if site.learner.privacy:  # a grade is public, and the privacy budget doesn't cover it
        return None
    return Rows(draw(site.samples), flattery=0.6 - 0.5 * evenness(site), floor=2.0)


def excess_length(step: float, own: float, size_ratio: float) -> float:
    """A member with a tenth of the others' rows takes a tenth as many steps."""
    return step / (_LENGTH * own * max(1.0, size_ratio)) if own else 0.0


def excess_harm(site: Site, rows: Rows, outputs: list[Tensor], footing: Footing, inquiry: Inquiry) -> float:
    """By how much the sum raises the loss, or lags behind the member's update.

    `outputs` are from before the round, after the update and after the sum.
    """
    learner, targets = site.learner, rows.samples.targets
    if not all(output.isfinite().all() for output in outputs[:2]):
        return 0.0
    if not outputs[2].isfinite().all():
        return math.inf
    before, own, summed = (_loss(output, targets, learner.training.class_balance) for output in outputs)
    guessing = math.log(outputs[0].shape[1]) or 1.0
    # Each honest sum may pull away from a member's own rows, the more so the more its update wins back.
    drift = (1 + footing.missed) * rows.flattery * max(before - own, 0.04 * guessing)
    swing = max(0.25 * (own - before), drift)
    worsening = (summed - before) / (swing + 0.02 * before + 0.005 * guessing)

    before, own, summed = (separation(output, targets) for output in outputs)
    shortfall, least = _KEEN if inquiry.open else _AUDIT if inquiry.level and not rows.flattery else _CALM
    progress = max(abs(own - before), least * abs(own), rows.floor)
    slack = 2 if inquiry.lenient else 1
    lag = (own - summed) / progress - footing.lead
    if inquiry.open and inquiry.level and not (inquiry.lenient or rows.flattery):
        lag += footing.deficit * max(0.0, own - before) / progress
        return max(worsening, (lag - _FREE_LAG) / _LAG_A_GRADE)
    return max(worsening / slack, lag / (shortfall * slack + rows.flattery))


def separation(outputs: Tensor, targets: Tensor) -> float:
    """The mean gap in logits between two classes' rows, or the outputs' covariance with a numeric target.

    It is linear in the outputs, so an honest average scores about the average. And it ignores a bias
    towards some classes, so unlike the loss it is fair to members whose classes differ.
    """
    if targets.is_floating_point():
        return _REGRESSION_SCALE * float((outputs[:, 0] * (targets - targets.mean())).mean())
    classes, labels, counts = targets.unique(return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return 0.0
    logits = outputs[:, classes]
    margins = logits.gather(1, labels[:, None])[:, 0] - logits.mean(1)
    return 2 * float((margins / counts[labels]).sum()) / (len(classes) - 1)


def _loss(outputs: Tensor, targets: Tensor, balance: float) -> float:
    """With classes weighted as in training, or honest progress on a rare class would look like harm."""
    if targets.is_floating_point():
        return float(functional.mse_loss(outputs[:, 0], targets))
    weights = targets.bincount(minlength=outputs.shape[1]).clamp(min=1).float().pow(-balance)
    return float(functional.cross_entropy(outputs, targets, weights))
