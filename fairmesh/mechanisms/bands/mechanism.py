"""The default mechanism: everyone adds to one sum, and buys as long a prefix of it as it is worth.

The sum is each band's new value, not just its step. The members who bought a band last add its old value
between them, so a member who was away, or whose share has grown, is up to date as soon as it buys.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.completion import TO_EXPORT, TO_TRAIN, complete, evenness, hedge, likeness
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.turn import Offer, Sum, Turn, read_note
from fairmesh.protocol.ledger.opinions import Opinion
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER, Ledger, Market, Round
from fairmesh.settings import Settings

_TAPER = 0.8  # from 0, for the shared model as it is, to 1, for the mean of the members' models
_SHAPING_BANDS = 6  # a member with fewer trains mostly on its standalone model, and shapes its bands less


class BandParameters(Settings):
    # The share of its own update that a member keeps beside what it bought.
    keep: float = Field(default=0.3, ge=0, le=1)


class PricedParameters(BandParameters):
    # Nesterov's, on the shared model. It makes up for updates that were trained on part of that model.
    momentum: float = Field(default=0.6, ge=0, lt=1)


class _Note(BaseModel):
    # For each band, the round in which the member last received its value.
    held: Annotated[list[int], Field(min_length=BANDS, max_length=BANDS)] = [0] * BANDS


def capped_weights(sizes: Mapping[int, float]) -> dict[int, float]:
    """In proportion to size, up to twice the third-largest: else a sum would be one member's update."""
    cap = 2 * sorted(sizes.values())[-MIN_ROSTER]
    total = sum(min(size, cap) for size in sizes.values())
    return {member: min(size, cap) / total for member, size in sizes.items()}


def shared_sum(round_: Round, sizes: Mapping[int, float]) -> Sum:
    """Each member sells what it is willing to share of the bands that someone buys."""
    traded = max(trade.bands for trade in round_.trades.values())
    prefixes = {member: min(trade.shared, traded) for member, trade in round_.trades.items()}
    sellers: dict[int, tuple[float, ...]] = dict.fromkeys(prefixes, ())
    for stop in sorted(set(prefixes.values())):
        weights = capped_weights({member: sizes[member] for member in prefixes if prefixes[member] >= stop})
        for member, weight in weights.items():
            sellers[member] += (weight,) * (stop - len(sellers[member]))
    return Sum(sellers, {member: trade.bands for member, trade in round_.trades.items()})


def carried_share(round_: Round, sum_: Sum, me: int) -> Tensor:
    """For each band, the multiple of its old value to add, so that the weighted sum holds it exactly once."""
    ages, weights = np.full((len(sum_.sellers), BANDS), -1), np.zeros((len(sum_.sellers), BANDS))
    for row, (member, sold) in enumerate(sum_.sellers.items()):
        ages[row, : len(sold)], weights[row, : len(sold)] = _claimed(round_, member)[: len(sold)], sold
    holders = (ages == ages.max(0)) & (ages >= 0)
    mine = holders[list(sum_.sellers).index(me)]
    shares = np.divide(1, (weights * holders).sum(0), out=np.zeros(BANDS), where=mine)
    return torch.from_numpy(shares).float()


class _OneSum(Mechanism):
    Parameters = BandParameters
    parameters: BandParameters

    def offer(self, turn: Turn, trained: Weights) -> Offer:
        peaks = turn.site.layout.peaks
        bound = torch.maximum(peaks(trained.values - turn.model.values), peaks(self._carried(turn)))
        return Offer(2 * bound, {"held": _held(turn).tolist()})

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        return (shared_sum(round_, self.sizes(ledger, round_)),)

    def sizes(self, ledger: Ledger, round_: Round) -> dict[int, float]:
        """What each member counts for in the sum, before the cap."""
        return {member: ledger.members[member].samples for member in round_.trades}

    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        carried = self._spread(turn, carried_share(round_, sum_, turn.me))
        return torch.addcmul(trained.values - turn.model.values, carried, self._carried(turn), out=carried)

    def _spread(self, turn: Turn, per_band: Tensor) -> Tensor:
        """Give each of the model's coordinates its band's entry."""
        return turn.site.layout.spread(per_band)

    def _carried(self, turn: Turn) -> Tensor:
        """The value that each band's step is added to."""
        return _shared(turn)

    def _record(self, turn: Turn, round_: Round, summed: Tensor) -> Tensor:
        """Note a purchase, and say which coordinates it covers. `summed` gets the old values elsewhere."""
        prefix = torch.arange(BANDS) < round_.trades[turn.me].bands
        bought = self._spread(turn, prefix)
        turn.memory["shared"] = (
            summed if prefix.all() else torch.where(bought, summed, _shared(turn), out=summed)
        )
        turn.memory["held"] = torch.where(prefix, round_.number, _held(turn))
        return bought


class FedAvg(_OneSum):
    """Everyone gets everything, and nobody is expelled."""

    market = Market.OPEN
    threshold = 0

    def judge_conduct(self, turn: Turn) -> dict[int, Opinion]:
        return {}

    def reward(self, turn: Turn, round_: Round, trained: Weights, opened: dict[int, Tensor]) -> Weights:
        bought = self._record(turn, round_, opened[0])
        if round_.trades[turn.me].bands == BANDS:
            return Weights(opened[0], trained.buffers)
        values = torch.lerp(turn.model.values, trained.values, self.parameters.keep)
        return Weights(torch.where(bought, opened[0], values, out=values), trained.buffers)


class Bands(_OneSum):
    """Credits buy a prefix of one shared sum."""

    # A member's `model` holds the shared model, a step of momentum ahead, on the bands that it has bought,
    # and the initial one on the others. It trains and exports the completion of that.

    Parameters = PricedParameters
    parameters: PricedParameters

    def train(self, turn: Turn) -> Weights:
        start = complete(turn, _held(turn) > 0, TO_TRAIN)
        trained = super().train(replace(turn, model=start))
        if start is not turn.model:
            trained.values.sub_(start.values).add_(turn.model.values)
        return trained

    def offer(self, turn: Turn, trained: Weights) -> Offer:
        offer = super().offer(turn, trained)
        return replace(offer, peaks=placement_of(turn.site.layout).widen(offer.peaks))

    def sizes(self, ledger: Ledger, round_: Round) -> dict[int, float]:
        """An update trained on few bands says less about the whole model."""
        rows = super().sizes(ledger, round_)
        return {
            member: rows[member] * math.sqrt(max(1, trade.bands)) for member, trade in round_.trades.items()
        }

    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        return placement_of(turn.site.layout).swap(super().contribute(turn, round_, trained, index, sum_))

    def reward(self, turn: Turn, round_: Round, trained: Weights, opened: dict[int, Tensor]) -> Weights:
        return self._apply(turn, round_, trained, placement_of(turn.site.layout).swap(opened[0]))

    def personalise(self, turn: Turn) -> Weights:
        """Bands that few members hold were seldom trained on, so they count for less."""
        held = _held(turn)
        if not held.any():
            return turn.standalone
        # With much of its standalone model in it, the blend would never name the classes that a member lacks.
        owned, narrow = held > 0, TO_EXPORT * math.sqrt(evenness(turn.site))
        blend = partial(complete, turn, owned, narrow, self._use(turn, held).pow(_TAPER))
        model = super().personalise(replace(turn, model=blend()))
        if turn.progress < 1 or owned.all() or not turn.site.labelled_probes:
            return model
        return hedge(turn, model, blend(cautious=True))

    def _use(self, turn: Turn, held: Tensor) -> Tensor:
        """How much each band counted in the models that were trained, as of the member's last purchase."""
        last, use = turn.ledger.history[int(held.max()) - 1], torch.zeros(BANDS)
        for member, weight in capped_weights(self.sizes(turn.ledger, last)).items():
            bands = int((held > 0).sum()) if member == turn.me else max(1, last.trades[member].bands)
            use[:bands] += weight / bands * min(1, bands / _SHAPING_BANDS) ** 2
        return use

    def _apply(self, turn: Turn, round_: Round, trained: Weights, summed: Tensor) -> Weights:
        before = _shared(turn)
        # On a band that the member was behind on, the change is more than one round's step.
        current = _held(turn) >= _newest(round_)
        bought = self._record(turn, round_, summed)
        if turn.progress < 1:
            # Nesterov's own schedule: the first steps are long, and would overshoot.
            momentum = min(self.parameters.momentum, (round_.number - 1) / (round_.number + 2))
            values = self._spread(turn, current * -momentum)
            torch.lerp(summed, before, values, out=values)
        else:  # nobody will build on this model, so it may lean to the member's own rows
            own = self.parameters.keep * likeness(turn.site)
            values = (trained.values - turn.model.values).mul_(own).add_(summed)
        return Weights(torch.where(bought, values, turn.model.values, out=values), trained.buffers)

    def _spread(self, turn: Turn, per_band: Tensor) -> Tensor:
        return placement_of(turn.site.layout).spread(per_band)

    def _carried(self, turn: Turn) -> Tensor:
        return turn.model.values


def _shared(turn: Turn) -> Tensor:
    """Each band's value as last bought."""
    return turn.memory.get("shared", turn.site.learner.initial.values)


def _held(turn: Turn) -> Tensor:
    """For each band, the round in which it was last bought; 0 if never."""
    return turn.memory.get("held", torch.zeros(BANDS, dtype=torch.int64))


def _newest(round_: Round) -> Tensor:
    """For each band, the last round in which a member of this roster bought it."""
    return torch.from_numpy(np.max([_claimed(round_, member) for member in round_.trades], 0))


def _claimed(round_: Round, member: int) -> NDArray[np.int64]:
    """For each band, the round in which a member says that it last bought it, within what is possible."""
    held = np.array(read_note(round_, member, _Note).held, object)  # a note may hold any number
    return held.clip(0, round_.number - 1).astype(np.int64)
