"""The members of a schedule: the real core and `bands`, with learning replaced by arithmetic."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fairmesh.lab.experiment import Experiment, prepare
from fairmesh.lab.scenario import Scenario
from fairmesh.lab.simulated_ledger import made_up_accounts
from fairmesh.learning.learner import Weights
from fairmesh.learning.probes.generator import fit_generator
from fairmesh.mechanisms.bands.mechanism import Bands, PricedParameters
from fairmesh.mechanisms.turn import Answers, PublicProbes, Site, Sum, Turn
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.choices import Choices
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.state import Profile, State
from fairmesh.protocol.ledger.opinions import Opinion
from fairmesh.protocol.ledger.state import BANDS, Ledger, Round, Terms
from fairmesh.task import Outline

ACCOUNTS = made_up_accounts(10)


@dataclass(frozen=True)
class Setting:
    shared_bands: tuple[int, ...] = (2, 2, 2, 2)  # by each founder; few, since each costs a keystream
    rounds: int = 2
    patience: int = 6
    benchmark_every: int = 0
    newcomer: bool = False
    private_probes: bool = False
    unsteady: bool = False  # after a restart, the same update gives other values to mask
    tick: float = 1.0
    epochs: tuple[float, ...] = (0.05,)  # seconds of training, for each member in turn

    @classmethod
    def draw(cls, chance: random.Random) -> "Setting":
        return cls(
            shared_bands=tuple(chance.randint(1, 4) for _ in range(chance.choice((3, 4, 4, 4, 5)))),
            rounds=chance.choice((2, 2, 2, 3)),
            benchmark_every=int(chance.random() < 0.1),
            newcomer=chance.random() < 0.1,
            private_probes=chance.random() < 0.1,
            unsteady=chance.random() < 0.2,
        )

    @property
    def founders(self) -> int:
        return len(self.shared_bands)

    def terms(self) -> Terms:
        return replace(
            _terms(),
            founders=tuple(ACCOUNTS[: self.founders]),
            rounds=self.rounds,
            patience=self.patience,
            muster=self.patience,
            benchmark_every=self.benchmark_every,
        )

    def first_memory(self) -> Checkpoint:
        return Checkpoint(generator=_generator() if self.private_probes else b"")

    def build_core(
        self, member: int, life: int, ledger: Ledger, memory: Checkpoint, opened: "Opened"
    ) -> Core:
        """A restarted member listens at another URL, as the nodes of a launch do."""
        site = replace(_site(member), rounds=self.rounds)
        state = State(
            Profile(ACCOUNTS[member], b"none", f"life-{life}"),
            Choices(sharing=self.shared_bands[member % self.founders] / BANDS - 0.001),
            replace(site, probes=None) if self.private_probes else site,
            _Arithmetic(opened, drift=life / 1024 if self.unsteady else 0),
            _experiment().outline.probes,
            ledger,
            memory,
        )
        return Core(state)


Opened = Callable[[int, Round, Tensor], None]


class _Arithmetic(Bands):
    def __init__(self, opened: Opened, drift: float) -> None:
        super().__init__(PricedParameters())
        self._opened = opened
        self._drift = drift

    def train_alone(self, site: Site) -> Weights:
        return site.learner.initial

    def answer(self, turn: Turn, probes: Tensor) -> np.ndarray:
        return np.zeros(len(probes), np.int16)

    def judge(self, turn: Turn, sheet: Answers) -> dict[int, Opinion]:
        """As real scoring would judge equally good members: by how many probes each has answered."""
        answered = (sheet.answers >= 0).mean(1)
        return {m: Opinion(int(8000 * share), 0) for m, share in zip(sheet.members, answered, strict=True)}

    def train(self, turn: Turn) -> Weights:
        return Weights(turn.model.values + _step(turn.me, turn.ledger.round), {})

    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        return super().contribute(turn, round_, trained, index, sum_).mul_(1 - self._drift)

    def reward(self, turn: Turn, round_: Round, trained: Weights, opened: dict[int, Tensor]) -> Weights:
        self._opened(turn.me, round_, opened[0])
        return super().reward(turn, round_, trained, opened)

    def personalise(self, turn: Turn) -> Weights:
        return turn.model


@cache
def _experiment() -> Experiment:
    outline = Outline.model_validate({"model": {"hidden": [1]}, "probes": {"count": 150}})
    return prepare(Scenario(peers=len(ACCOUNTS), samples=550), outline, Choices())


@cache
def _terms() -> Terms:
    return _experiment().terms(_experiment().task(ACCOUNTS))


@cache
def _site(member: int) -> Site:
    experiment = _experiment()
    site = experiment.site(experiment.task(ACCOUNTS), experiment.peers[member])
    return replace(site, holdout=None, probes=PublicProbes(site.samples.inputs[:4], None))


@cache
def _generator() -> bytes:
    site, settings = _site(0), _experiment().outline.probes
    return fit_generator(site.learner.schema, site.samples, settings, epsilon=4, delta=1e-5)


@cache
def _step(member: int, number: int) -> Tensor:
    generator = torch.Generator().manual_seed(1000 * number + member)
    return torch.randn(_site(0).layout.size, generator=generator) / 50
