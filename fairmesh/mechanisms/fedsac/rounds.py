"""A round of FedSAC: who measures the neurons, and what goes into each sub-model's sum."""

import base64
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.fedsac import allocation
from fairmesh.mechanisms.fedsac.neurons import Neurons
from fairmesh.mechanisms.interface import Aggregator, Trainer
from fairmesh.mechanisms.probing import ProbeScorer
from fairmesh.mechanisms.turn import Offer, Sum, Turn
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import BANDS, Ledger, Round
from fairmesh.settings import Settings

_VALIDATION_ROWS = 512


class FedSacParameters(Settings):
    # How fast a member's share falls with its distance from the best contributor.
    beta: float = Field(default=5.0, ge=0, le=1000)
    # Settled rounds between measurements of the neurons' importance.
    refresh: PositiveInt = 10


@dataclass
class SubModel:
    held: int = 0  # the round in which the member last received it
    probes: Tensor | None = None  # some of the last benchmark's private probes


class FedSacScorer(ProbeScorer):
    def label(self, turn: Turn[SubModel], probes: Tensor) -> np.ndarray:
        # Importance goes on the ledger, so it is measured on rows that are public already.
        if turn.site.probes is None:
            turn.memory.probes = probes[_spread_rows(len(probes))]
        return super().label(turn, probes)


class FedSacTrainer(Trainer[SubModel]):
    def __init__(self, parameters: FedSacParameters) -> None:
        self._beta = parameters.beta

    def train(self, turn: Turn[SubModel]) -> Weights:
        if turn.ledger.members[turn.me].sharing < SCALE:
            raise FairmeshError("fedsac has no sharing levels: a member shares its whole sub-model")
        trained = super().train(turn)
        # A withheld neuron has no gradient, but private training adds noise to every weight.
        return replace(
            trained, values=trained.values * _held_mask(turn, turn.me, turn.memory.held, self._beta)
        )


class FedSacAggregator(Aggregator[SubModel]):
    def __init__(self, parameters: FedSacParameters) -> None:
        self._beta, self._refresh = parameters.beta, parameters.refresh
        self._stock: tuple[bytes, Tensor] | None = None  # a round's step, and the values for all its sums

    def offer(self, turn: Turn[SubModel], trained: Weights) -> Offer:
        note: dict[str, object] = {"held": turn.memory.held}
        measured = turn.model if turn.memory.held else trained  # the initial model's neurons know nothing yet
        if self._must_publish(turn) and (rows := _validation_rows(turn, measured)):
            importance = Neurons(turn.site.learner).importance(measured, rows)
            note["importance"] = base64.b64encode(importance.tobytes()).decode()
        step = (trained.values - turn.model.values).abs_()
        return Offer(2 * turn.site.layout.peaks(torch.maximum(step, turn.model.values.abs())), note)

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        shares = {member: allocation.share(round_, member, self._beta) for member in round_.trades}
        sellers = dict.fromkeys(round_.trades, (1.0,) * BANDS)
        return tuple(
            Sum(sellers, {member: BANDS for member in shares if shares[member] == share})
            for share in sorted(set(shares.values()))
        )

    def contribute(
        self, turn: Turn[SubModel], round_: Round, trained: Weights, index: int, sum_: Sum
    ) -> Tensor:
        if self._stock is None or self._stock[0] != round_.step:
            self._stock = round_.step, self._part_of_mean(turn, round_, trained)
        return self._stock[1] * _bought_mask(turn, round_, min(sum_.buyers), self._beta)

    def apply(
        self, turn: Turn[SubModel], round_: Round, trained: Weights, opened: dict[int, Tensor]
    ) -> Weights:
        (bought,) = opened.values()
        # A weight whose holders are all away starts again, since from zero it would never learn.
        lost = _bought_mask(turn, round_, turn.me, self._beta) & (self._census(turn, round_)[0] == 0)
        turn.memory.held = round_.number
        return Weights(torch.where(lost, turn.site.learner.initial.values, bought), trained.buffers)

    def _part_of_mean(self, turn: Turn[SubModel], round_: Round, trained: Weights) -> Tensor:
        """Every holder adds its step, and those with the newest copy add the old value between them.

        When nobody has been away this is the paper's sum of sub-models over the sum of masks.
        """
        holders, carriers, newest = self._census(turn, round_)
        held = turn.memory.held
        carried = turn.model.values * (newest == held) / carriers.clamp(min=1)
        step = (trained.values - turn.model.values) / holders.clamp(min=1)
        return (carried + step) * _held_mask(turn, turn.me, held, self._beta)

    def _census(self, turn: Turn[SubModel], round_: Round) -> tuple[Tensor, Tensor, Tensor]:
        """For each weight: its holders on the roster, those with its newest copy, and that copy's round."""
        holders, carriers, newest = np.zeros((3, len(turn.model.values)), np.int32)
        ages = {member: allocation.held_round(turn.ledger, round_, member) for member in round_.trades}
        for age in sorted(set(ages.values())):
            count = np.zeros_like(holders)
            for member in (member for member in ages if ages[member] == age):
                count += _held_mask(turn, member, age, self._beta).numpy()
            holders += count
            carriers, newest = np.where(count, count, carriers), np.where(count, age, newest)
        return torch.from_numpy(holders), torch.from_numpy(carriers), torch.from_numpy(newest)

    def _must_publish(self, turn: Turn[SubModel]) -> bool:
        ledger, neurons = turn.ledger, Neurons(turn.site.learner)
        if ledger.members[turn.me].reputation < max(ledger.members[m].reputation for m in ledger.trusted):
            return False
        recent = list(islice(allocation.settled_before(ledger, ledger.round), self._refresh))
        if not recent:
            return True
        last = recent[0]
        whole = turn.memory.held == last.number and allocation.share(last, turn.me, self._beta) == SCALE
        fresh = recent[: self._refresh - 1]
        return whole and all(allocation.published(past, neurons) is None for past in fresh)


def _bought_mask(turn: Turn[SubModel], round_: Round, member: int, beta: float) -> Tensor:
    return allocation.bought_mask(turn.ledger, round_, member, Neurons(turn.site.learner), beta)


def _held_mask(turn: Turn[SubModel], member: int, held: int, beta: float) -> Tensor:
    if not held:  # the initial model is public
        return torch.ones(len(turn.model.values), dtype=torch.bool)
    return _bought_mask(turn, turn.ledger.history[held - 1], member, beta)


def _spread_rows(count: int) -> Tensor:
    taken = min(count, _VALIDATION_ROWS)
    return torch.arange(taken) * count // taken


def _validation_rows(turn: Turn[SubModel], model: Weights) -> Samples | None:
    """Probes, under their own labels or else the model's."""
    public, learner = turn.site.probes, turn.site.learner
    if public and public.targets is not None:
        return Samples(public.inputs, public.targets).take(_spread_rows(len(public.inputs)))
    inputs = public.inputs[_spread_rows(len(public.inputs))] if public else turn.memory.probes
    if inputs is None:
        return None
    outputs = learner.outputs(model, inputs)
    return Samples(inputs, outputs.argmax(1) if learner.schema.classes else outputs[:, 0])
