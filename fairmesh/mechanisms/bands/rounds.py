"""A member of `bands` holds part of the shared model. It trains, and takes home, the completion of that."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.completion import TO_EXPORT, TO_TRAIN, complete, evenness, likeness
from fairmesh.mechanisms.bands.parameters import BandParameters
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.mechanisms.fitting import Fitter
from fairmesh.mechanisms.interface import Trainer
from fairmesh.mechanisms.shared_sum import Holdings, SharedSum, shared_values
from fairmesh.mechanisms.turn import Offer, Sum, Turn
from fairmesh.mechanisms.weights import capped_weights
from fairmesh.protocol.ledger.state import BANDS, Ledger, Round

_TAPER = 0.8  # from 0, for the shared model as it is, to 1, for the mean of the members' models
_SHAPING_BANDS = 6  # a member with fewer trains mostly on its standalone model, and shapes its bands less


class BandTrainer(Trainer[Holdings]):
    def train(self, turn: Turn[Holdings]) -> Weights:
        start = complete(turn, turn.model.values, TO_TRAIN)
        trained = super().train(replace(turn, model=replace(turn.model, values=start)))
        if start is not turn.model.values:
            trained.values.sub_(start).add_(turn.model.values)
        return trained


class BandAggregator(SharedSum[Holdings]):
    def __init__(self, parameters: BandParameters) -> None:
        super().__init__(parameters.momentum)
        self._own = parameters.keep

    def offer(self, turn: Turn[Holdings], trained: Weights) -> Offer:
        offer = super().offer(turn, trained)
        return replace(offer, peaks=placement_of(turn.site.layout).widen(offer.peaks))

    def contribute(
        self, turn: Turn[Holdings], round_: Round, trained: Weights, index: int, sum_: Sum
    ) -> Tensor:
        return placement_of(turn.site.layout).swap(super().contribute(turn, round_, trained, index, sum_))

    def apply(
        self, turn: Turn[Holdings], round_: Round, trained: Weights, opened: dict[int, Tensor]
    ) -> Weights:
        summed = placement_of(turn.site.layout).swap(opened[0])
        if turn.progress >= 1:  # nobody will build on this model, so it may lean to the member's own rows
            summed.add_(trained.values - turn.model.values, alpha=self._own * likeness(turn.site))
        return super().apply(turn, round_, trained, {0: summed})

    def sizes(self, ledger: Ledger, round_: Round) -> dict[int, float]:
        return _sizes(ledger, round_)

    def momentum(self, round_: Round) -> float:
        """Nesterov's own schedule: the first steps are long, and would overshoot."""
        return min(super().momentum(round_), (round_.number - 1) / (round_.number + 2))

    def spread(self, turn: Turn[Holdings], per_band: Tensor) -> Tensor:
        return placement_of(turn.site.layout).spread(per_band)


class BandFinisher(Fitter[Holdings]):
    def general(self, turn: Turn[Holdings]) -> Weights:
        """Bands that few members hold were seldom trained on, so they count for less."""
        if not turn.memory.held.any():
            return turn.standalone
        # With much of its standalone model in it, the blend would never name the classes that a member lacks.
        narrow = TO_EXPORT * math.sqrt(evenness(turn.site))
        values = complete(turn, shared_values(turn), narrow, _use(turn).pow(_TAPER))
        return turn.site.learner.calibrate(replace(turn.model, values=values), turn.site.samples)


def _sizes(ledger: Ledger, round_: Round) -> dict[int, float]:
    """An update trained on few bands says less about the whole model."""
    return {
        m: ledger.members[m].samples * math.sqrt(max(1, trade.bands)) for m, trade in round_.trades.items()
    }


def _use(turn: Turn[Holdings]) -> Tensor:
    """How much each band counted in the models that were trained, as of the member's last purchase."""
    held = turn.memory.held
    last, use = turn.ledger.history[int(held.max()) - 1], torch.zeros(BANDS)
    for member, weight in capped_weights(_sizes(turn.ledger, last)).items():
        bands = int((held > 0).sum()) if member == turn.me else max(1, last.trades[member].bands)
        use[:bands] += weight / bands * min(1, bands / _SHAPING_BANDS) ** 2
    return use
