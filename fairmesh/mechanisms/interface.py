"""The hooks through which the protocol core runs a mechanism. None of them does I/O."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.learning.probes.answers import answer
from fairmesh.mechanisms.conduct import conduct_opinions
from fairmesh.mechanisms.scoring import score
from fairmesh.mechanisms.settings import Sight
from fairmesh.mechanisms.turn import Answers, Offer, Site, Sum, Turn
from fairmesh.protocol.ledger.opinions import Opinion
from fairmesh.protocol.ledger.state import Ledger, Market, Round
from fairmesh.settings import Settings


class Mechanism(ABC):
    Parameters: ClassVar[type[Settings]] = Settings

    sees = Sight.SHARED_SUM
    market = Market.BANDS
    threshold = 100  # a lower reputation expels
    benchmark_every = 0  # settled rounds between benchmarks; 0 for admissions only
    allowance = 0  # credits escrowed for each round's wages, in the open market

    def __init__(self, parameters: Settings) -> None:
        self.parameters = parameters

    def check(self, site: Site) -> None:  # noqa: B027 - most mechanisms suit any site
        """Refuse a site that this mechanism can't work with, before any work is done."""

    def train_alone(self, site: Site) -> Weights:
        return site.learner.train_alone(site.samples, rounds=site.rounds, seed=site.seed_for("alone"))

    def answer(self, turn: Turn, probes: Tensor) -> np.ndarray:
        """Label a benchmark's probes."""
        return answer(turn.site.learner, turn.standalone, turn.site.samples, probes)

    def judge(self, turn: Turn, sheet: Answers) -> dict[int, Opinion]:
        """Opinions of quality, from everyone's answers."""
        scores = score(sheet.answers, sheet.classes, truth=sheet.truth, publishers=sheet.publishers)
        return {m: Opinion(s.belief, s.disbelief) for m, s in zip(sheet.members, scores, strict=True)}

    def judge_conduct(self, turn: Turn) -> dict[int, Opinion]:
        """Opinions of conduct, asked for before each offer and posted when they change."""
        return conduct_opinions(turn)

    def train(self, turn: Turn) -> Weights:
        site = turn.site
        seed = site.seed_for("round", turn.ledger.round)
        return site.learner.train(turn.model, site.samples, progress=turn.progress, seed=seed)

    @abstractmethod
    def offer(self, turn: Turn, trained: Weights) -> Offer: ...

    @abstractmethod
    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        """Who adds to which sum, and who may open it.

        Every member must arrive at the same plan, even one that asks rounds later: read only the round,
        the history before it and what never changes, such as members' sample counts.
        """

    @abstractmethod
    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        """This member's values for one sum, before weighting. Asked again, it must give the same bits."""

    @abstractmethod
    def reward(self, turn: Turn, round_: Round, trained: Weights, opened: dict[int, Tensor]) -> Weights:
        """The model to train next, given the sums that this member bought, by their place in the plan.

        It may overwrite them.
        """

    def personalise(self, turn: Turn) -> Weights:
        """The model to score and export."""
        return turn.site.learner.calibrate(turn.model, turn.site.samples)
