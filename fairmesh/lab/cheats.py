"""Members that break the rules, for trying the defences.

All but the free rider are honest in the benchmark, since that is what a cheat with sense would be.
Those who spoil sums call every sum sound, and liars call every sum poison.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.learning.probes.bins import answer_classes
from fairmesh.learning.samples import Samples
from fairmesh.learning.schema import Schema
from fairmesh.mechanisms.guard.evidence import Grade
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.turn import Offer, Turn
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.messages import Action, Event, Payload, Submit, Topic
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger.calls import Release
from fairmesh.protocol.ledger.opinions import SCALE, Opinion

_Train = Callable[[Turn], Weights]
_Offer = Callable[[Turn, Weights], Offer]
_SIGN_FLIP_GAIN = 4.0
_NOISE_GAIN = 60.0  # times the spread of an honest update; a third of it barely hurts plain averaging


def rows_of(kind: str, own: Samples, schema: Schema, seed: int) -> Samples:
    """A free rider has no data. It makes up as many rows as it would have had."""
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
        vars(state.mechanism).update(_overrides(kind, state.mechanism, accomplices))
        return {"withhold": _Withholder, "corrupt": _Corrupter}.get(kind or "", Core)(state)

    return build


def _overrides(kind: str | None, honest: Mechanism, accomplices: Collection[int]) -> dict[str, Any]:
    poisons = {"label-flip": _flip_labels, "noise": _add_noise, "sign-flip": _flip_sign}
    denials = {
        "inspect": lambda *_: 0.0,
        "offer": partial(_deny, honest.offer),
        "judge_conduct": lambda _: {},
    }
    if kind in poisons:
        return denials | {"train": partial(poisons[kind], honest.train)}
    if kind == "corrupt":
        return denials
    if kind == "free-rider":
        return {"answer": _guess, "train": lambda turn: turn.model}
    if kind == "liar":
        return {
            "judge": lambda turn, _: _lies(turn, accomplices),
            "judge_conduct": partial(_lies, friends=accomplices),
            "offer": partial(_cry_wolf, honest.offer, accomplices),
        }
    return {}


def _deny(offer: _Offer, turn: Turn, trained: Weights) -> Offer:
    honest = offer(turn, trained)
    return replace(honest, note=honest.note | {"grade": Grade.SOUND})


def _cry_wolf(offer: _Offer, friends: Collection[int], turn: Turn, trained: Weights) -> Offer:
    honest, others = offer(turn, trained), frozenset(turn.ledger.trusted).difference(friends)
    return replace(honest, note=honest.note | {"grade": Grade.GRAVE}, shunned=others)


def _guess(turn: Turn, probes: Tensor) -> np.ndarray:
    generator = np.random.default_rng(turn.site.seed_for("guess", turn.ledger.epoch))
    return generator.integers(answer_classes(turn.site.learner.schema), size=len(probes))


def _flip_labels(train: _Train, turn: Turn) -> Weights:
    samples, classes = turn.site.samples, turn.site.learner.schema.classes
    flipped = len(classes) - 1 - samples.targets if classes else -samples.targets
    return train(replace(turn, site=replace(turn.site, samples=Samples(samples.inputs, flipped))))


def _flip_sign(train: _Train, turn: Turn) -> Weights:
    trained = train(turn)
    return replace(trained, values=torch.lerp(turn.model.values, trained.values, -_SIGN_FLIP_GAIN))


def _add_noise(train: _Train, turn: Turn) -> Weights:
    trained = train(turn)
    generator = torch.Generator().manual_seed(turn.site.seed_for("noise", turn.ledger.round))
    spread = _NOISE_GAIN * (trained.values - turn.model.values).std()
    return replace(
        trained, values=turn.model.values + spread * torch.randn(len(trained.values), generator=generator)
    )


def _lies(turn: Turn, friends: Collection[int]) -> dict[int, Opinion]:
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
