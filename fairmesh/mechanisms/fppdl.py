"""FPPDL (Lyu et al., 2020): a buyer spends points on the largest coordinates of credible sellers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.learning.probes.answers import answer
from fairmesh.mechanisms.fairness import scorecard
from fairmesh.mechanisms.interface import Aggregator, Design, Finisher, Mechanism, Pricing, Trainer
from fairmesh.mechanisms.probing import Answers, ProbeScorer
from fairmesh.mechanisms.ranking import magnitude_ranks
from fairmesh.mechanisms.settings import Sight
from fairmesh.mechanisms.turn import Offer, Sum, Turn
from fairmesh.protocol.ledger.opinions import SCALE, Opinion, Topic, opinion_of
from fairmesh.protocol.ledger.state import BANDS, Ledger, Market, Round
from fairmesh.settings import Settings

_HISTORY = 0.2  # the weight of the last credibility against the new agreement


class FppdlParameters(Settings):
    # The most that one member's update moves a coordinate in a round.
    clip: PositiveFloat = 0.005
    # What a buyer multiplies its sum by.
    gain: PositiveFloat = 0.5
    # Rounds that a member trains alone, unclipped, before its first trade.
    pretraining: NonNegativeInt = 0
    # A buyer reports a seller whose credibility is under this share of the average.
    report_below: float = Field(default=1 / 3, ge=0, le=1)


def agreements(sheet: Answers, me: int) -> np.ndarray:
    """How often each row of the sheet is with the plurality, on the probes that are `me`'s to judge by."""
    place = sheet.members.index(me)
    own = slice(place, None, len(sheet.members)) if sheet.publishers is None else sheet.publishers == place
    answers = sheet.answers[:, own]
    votes = (answers[..., None] == np.arange(sheet.classes)).sum(0)
    plurality = sheet.classes - 1 - votes[:, ::-1].argmax(1)  # ties go to the highest class
    shares: np.ndarray = (answers == plurality).sum(1) / max(1, answers.shape[1])
    return shares


def fairness(standalone: Sequence[float], final: Sequence[float], sharing: Sequence[float]) -> float | None:
    """The paper's measure. With equal sharing levels it is the correlation of standalone and final scores."""
    given = np.divide(sharing, sum(sharing)) + np.divide(standalone, sum(standalone) or 1)
    return scorecard(given.tolist(), final).pearson


@dataclass
class Trainings:
    start: Tensor | None = None  # of the first round's training, until that round is over
    trained: Tensor | None = None  # the result of the last round's, before it was clipped


class FppdlScorer(ProbeScorer):
    def __init__(self, parameters: FppdlParameters) -> None:
        self._report_below = parameters.report_below

    def label(self, turn: Turn[Trainings], probes: Tensor) -> np.ndarray:
        # Clipped models stay near their common start for a while, and would outvote a good newcomer.
        return answer(turn.site.learner, _last_trained(turn), turn.site.samples, probes)

    def rate(self, turn: Turn[Trainings], sheet: Answers) -> dict[int, Opinion]:
        ledger = turn.ledger
        posted = ledger.members[turn.me].opinions[Topic.QUALITY]
        others = sorted({*ledger.trusted, *sheet.members} - {turn.me})
        before = {member: opinion_of(posted, member).belief for member in others}
        agreed = dict(zip(sheet.members, agreements(sheet, turn.me), strict=True))
        present = [member for member in others if member in agreed]
        if not any(agreed[member] for member in present):  # this member's probes reached nobody
            agreed = dict.fromkeys(present, 1.0)
        total = max(1, sum(before.values()))
        credibility = {m: _HISTORY * before[m] / total + (1 - _HISTORY) * agreed[m] for m in present}
        mean, best = np.mean([*credibility.values()]), max(credibility.values())
        # Relative to the best, so that basis points are fine enough however many members there are.
        beliefs = before | {
            member: round(SCALE * value / best) if value >= self._report_below * mean else 0
            for member, value in credibility.items()
        }
        return {member: Opinion(belief, SCALE - belief) for member, belief in beliefs.items()}


class FppdlTrainer(Trainer[Trainings]):
    def __init__(self, parameters: FppdlParameters) -> None:
        self._pretraining = parameters.pretraining

    def train(self, turn: Turn[Trainings]) -> Weights:
        if turn.memory.trained is None:
            turn = replace(turn, model=self._pretrain(turn))
            turn.memory.start = turn.model.values
        return super().train(turn)

    def _pretrain(self, turn: Turn[Trainings]) -> Weights:
        site, model = turn.site, turn.model
        if site.learner.privacy and self._pretraining:
            return turn.standalone  # more rounds of training would overrun the privacy budget
        for done in range(self._pretraining):
            model = site.learner.train(model, site.samples, progress=0, seed=site.seed_for("pretrain", done))
        return model


class FppdlAggregator(Aggregator[Trainings]):
    def __init__(self, parameters: FppdlParameters) -> None:
        self._clip, self._gain = parameters.clip, parameters.gain

    def offer(self, turn: Turn[Trainings], trained: Weights) -> Offer:
        update = _update(trained.values, _start(turn), self._clip)
        return Offer(turn.site.layout.peaks(update) * len(turn.ledger.members))

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        return tuple(
            Sum(dict.fromkeys(trade.quotas, (1.0,) * BANDS), {buyer: BANDS})
            for buyer, trade in round_.trades.items()
        )

    def contribute(
        self, turn: Turn[Trainings], round_: Round, trained: Weights, index: int, sum_: Sum
    ) -> Tensor:
        (buyer,) = sum_.buyers
        seed = turn.site.seed_for("ties", round_.number)
        update, ranks = _ranked_update(trained.values, _start(turn), self._clip, seed)
        return update * (ranks < round_.trades[buyer].quotas[turn.me])

    def apply(
        self, turn: Turn[Trainings], round_: Round, trained: Weights, opened: dict[int, Tensor]
    ) -> Weights:
        (bought,), start = opened.values(), _start(turn)
        turn.memory.start, turn.memory.trained = None, trained.values
        own = _update(trained.values, start, self._clip)
        return Weights(start + own + self._gain * bought, trained.buffers)


class FppdlFinisher(Finisher[Trainings]):
    def general(self, turn: Turn[Trainings]) -> Weights:
        """The authors score a member's model after its local training, before the update is clipped."""
        return turn.site.learner.calibrate(_last_trained(turn), turn.site.samples)


def build(parameters: FppdlParameters) -> Mechanism[Trainings]:
    return Mechanism(
        memory=Trainings,
        # A report is a belief of 0, so the median is 0 when a majority reports.
        pricing=Pricing(Market.PAIRWISE, threshold=1, benchmark_every=1),
        scorer=FppdlScorer(parameters),
        trainer=FppdlTrainer(parameters),
        aggregator=FppdlAggregator(parameters),
        finisher=FppdlFinisher(),
        # A buyer chooses its own credibilities, so it can spend all its points on one seller.
        sees=Sight.SINGLE_UPDATES,
    )


FPPDL = Design(
    "Points buy coordinates from each seller, and every buyer gets a sum of its own.", FppdlParameters, build
)


def _last_trained(turn: Turn[Trainings]) -> Weights:
    """The standalone model, until the member has traded."""
    trained = turn.memory.trained
    return turn.standalone if trained is None else replace(turn.model, values=trained)


def _start(turn: Turn[Trainings]) -> Tensor:
    return turn.model.values if turn.memory.start is None else turn.memory.start


def _update(trained: Tensor, start: Tensor, clip: float) -> Tensor:
    return (trained - start).clamp_(-clip, clip)


@lru_cache(maxsize=1)  # a seller fills every buyer's sum from one ranking
def _ranked_update(trained: Tensor, start: Tensor, clip: float, seed: int) -> tuple[Tensor, Tensor]:
    update = _update(trained, start, clip)
    return update, magnitude_ranks(update, seed)
