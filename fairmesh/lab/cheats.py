"""Members that break the rules, for trying the defences. Each is the honest mechanism with a piece replaced.

Those who spoil sums are honest in the benchmark, since that is what a cheat with sense would be.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.learning.schema import Schema
from fairmesh.mechanisms.interface import Mechanism, Scorer, Trainer
from fairmesh.mechanisms.turn import Site, Turn
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.messages import Action, Event, Payload, Submit, Topic
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger.calls import Release
from fairmesh.protocol.ledger.opinions import SCALE, Opinion
from fairmesh.protocol.ledger.state import Ledger

_Train = Callable[[Turn[Any]], Weights]

_SIGN_FLIP_GAIN = 4.0
_NOISE_GAIN = 60.0  # times the spread of an honest update; a third of it barely hurts plain averaging
_INFLATION = 16


def rows_of(kind: str, own: Samples, largest: int, schema: Schema, seed: int) -> Samples:
    """An inflater repeats a few rows up to the `largest` member's count. A free rider makes its rows up."""
    if kind == "inflate":
        return own.take(torch.arange(largest) % min(len(own), max(1, largest // _INFLATION)))
    if kind != "free-rider":
        return own
    generator = torch.Generator().manual_seed(seed)
    shape, count = own.inputs.shape, len(own)
    if own.inputs.is_floating_point():
        inputs = torch.randn(shape, generator=generator)
    else:
        inputs = torch.randint(int(own.inputs.max()) + 1, shape, generator=generator, dtype=own.inputs.dtype)
    if schema.classes:
        return Samples(inputs, torch.randint(len(schema.classes), (count,), generator=generator))
    return Samples(inputs, torch.randn(count, generator=generator))


def core_for(kind: str | None, accomplices: Collection[int]) -> Callable[[State], Core]:
    """`accomplices` are the ids of all the cheats."""

    def build(state: State) -> Core:
        core = {"withhold": _Withholder, "corrupt": _Corrupter}.get(kind or "", Core)
        return core(replace(state, mechanism=_dishonest(kind, state.mechanism, accomplices)))

    return build


def _dishonest(kind: str | None, honest: Mechanism[Any], accomplices: Collection[int]) -> Mechanism[Any]:
    poisons = {"label-flip": _flip_labels, "noise": _add_noise, "sign-flip": _flip_sign, "free-rider": _idle}
    if kind in poisons:
        return replace(honest, trainer=_Poisoner(poisons[kind], honest.trainer), conduct=lambda _: {})
    if kind == "inflate":
        return replace(honest, scorer=_Boaster(honest.scorer))
    if kind == "liar":
        return replace(
            honest, scorer=_Slanderer(honest.scorer, accomplices), conduct=partial(_lies, friends=accomplices)
        )
    return honest


@dataclass
class _Poisoner(Trainer[Any]):
    poison: Callable[[_Train, Turn[Any]], Weights]
    honest: Trainer[Any]

    def train(self, turn: Turn[Any]) -> Weights:
        return self.poison(self.honest.train, turn)


class _Mimic(Scorer):
    def __init__(self, honest: Scorer) -> None:
        self._honest, self.uses_probes, self.uses_labels = honest, honest.uses_probes, honest.uses_labels

    def claim(self, site: Site) -> int:
        return self._honest.claim(site)

    def answer_size(self, site: Site, ledger: Ledger) -> int:
        return self._honest.answer_size(site, ledger)

    def answer(self, turn: Turn[Any], published: Sequence[bytes | None]) -> bytes:
        return self._honest.answer(turn, published)

    def judge(self, turn: Turn[Any], answers: Mapping[int, bytes | None]) -> dict[int, Opinion]:
        return self._honest.judge(turn, answers)


class _Boaster(_Mimic):
    def claim(self, site: Site) -> int:
        return len(site.samples)


class _Slanderer(_Mimic):
    def __init__(self, honest: Scorer, friends: Collection[int]) -> None:
        super().__init__(honest)
        self._friends = friends

    def judge(self, turn: Turn[Any], answers: Mapping[int, bytes | None]) -> dict[int, Opinion]:
        return _lies(turn, self._friends)


def _idle(train: _Train, turn: Turn[Any]) -> Weights:
    return turn.model


def _flip_labels(train: _Train, turn: Turn[Any]) -> Weights:
    samples, classes = turn.site.samples, turn.site.learner.schema.classes
    flipped = len(classes) - 1 - samples.targets if classes else -samples.targets
    return train(replace(turn, site=replace(turn.site, samples=Samples(samples.inputs, flipped))))


def _flip_sign(train: _Train, turn: Turn[Any]) -> Weights:
    trained = train(turn)
    return replace(trained, values=torch.lerp(turn.model.values, trained.values, -_SIGN_FLIP_GAIN))


def _add_noise(train: _Train, turn: Turn[Any]) -> Weights:
    trained = train(turn)
    generator = torch.Generator().manual_seed(turn.site.seed_for("noise", turn.ledger.round))
    spread = _NOISE_GAIN * (trained.values - turn.model.values).std()
    return replace(
        trained, values=turn.model.values + spread * torch.randn(len(trained.values), generator=generator)
    )


def _lies(turn: Turn[Any], friends: Collection[int]) -> dict[int, Opinion]:
    members = range(len(turn.ledger.members))
    return {member: Opinion(SCALE, 0) if member in friends else Opinion(0, SCALE) for member in members}


class _Withholder(Core):
    """Takes everyone's keys and keeps its own."""

    def step(self, *events: Event) -> list[Action]:
        actions = super().step(*events)
        self.state.busy.discard(Release)
        return [
            action
            for action in actions
            if not (isinstance(action, Submit) and isinstance(action.call, Release))
        ]


class _Corrupter(Core):
    """Sends random words, in well-formed onions, in place of its slices."""

    def serve(self, requester: int, topic: Topic) -> Payload | None:
        payload = super().serve(requester, topic)
        if payload is None or topic.kind != "slice":
            return payload
        generator = np.random.default_rng(self.state.site.seed_for("corrupt", topic.step))
        return [memoryview(generator.bytes(part.nbytes)) for part in payload]
