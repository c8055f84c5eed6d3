"""A member of `bands` holds part of the shared model. It trains, and takes home, the completion of that."""

from dataclasses import replace

import torch
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.completion import TO_EXPORT, TO_TRAIN, complete
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.mechanisms.fitting import Fitter
from fairmesh.mechanisms.interface import Trainer
from fairmesh.mechanisms.shared_sum import Holdings, SharedSum, shared_values
from fairmesh.mechanisms.turn import Offer, Sum, Turn
from fairmesh.mechanisms.weights import capped_weights
from fairmesh.protocol.ledger.state import BANDS, Round

_TAPER = 0.8  # from 0, for the shared model as it is, to 1, for the mean of the members' models


class BandTrainer(Trainer[Holdings]):
    def train(self, turn: Turn[Holdings]) -> Weights:
        start = complete(turn, turn.model.values, TO_TRAIN)
        trained = super().train(replace(turn, model=replace(turn.model, values=start)))
        if start is not turn.model.values:
            trained.values.sub_(start).add_(turn.model.values)
        return trained


class BandAggregator(SharedSum[Holdings]):
    """The shared sum, with the small tensors moved into its first bands."""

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
        return super().apply(turn, round_, trained, {0: placement_of(turn.site.layout).swap(opened[0])})

    def spread(self, turn: Turn[Holdings], per_band: Tensor) -> Tensor:
        return placement_of(turn.site.layout).spread(per_band)


class BandFinisher(Fitter[Holdings]):
    def general(self, turn: Turn[Holdings]) -> Weights:
        """Bands that few members hold were seldom trained on, so they count for less."""
        if not turn.memory.held.any():
            return turn.standalone
        values = complete(turn, shared_values(turn), TO_EXPORT, _use(turn).pow(_TAPER))
        return turn.site.learner.calibrate(replace(turn.model, values=values), turn.site.samples)


def _use(turn: Turn[Holdings]) -> Tensor:
    """How much each band counted in the models that were trained, as of the member's last purchase."""
    held = turn.memory.held
    last, use = turn.ledger.history[int(held.max()) - 1], torch.zeros(BANDS)
    for member, weight in capped_weights({m: turn.ledger.members[m].samples for m in last.trades}).items():
        bands = int((held > 0).sum()) if member == turn.me else max(1, last.trades[member].bands)
        use[:bands] += weight / bands
    return use
