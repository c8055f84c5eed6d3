"""The mechanism that runs a combination of parts. Its rounds take one of three forms.

Masked: one shared sum, with weights from the public notes.
Judged: that sum, and each single update for the few judges, whose scores count from the next round.
Open: single models for everyone, and no sum in which a member could hide something else.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.mechanism import BandParameters, FedAvg, shared_sum
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.parts.bookkeeper import Bookkeeper, scored
from fairmesh.mechanisms.parts.books import LARGEST, Books, Values, normalised
from fairmesh.mechanisms.parts.combination import Combination
from fairmesh.mechanisms.parts.evidence import Evidence
from fairmesh.mechanisms.parts.slots import Good
from fairmesh.mechanisms.settings import Sight
from fairmesh.mechanisms.turn import Offer, Site, Sum, Turn
from fairmesh.protocol.ledger.opinions import SCALE, Opinion
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER, Ledger, Market, Round
from fairmesh.protocol.ledger.twin import wages

_LEAST_WEIGHT = 1e-6  # so that three sellers always count, and the cap on weights has a hold


class Combined(Mechanism):
    """The parts that the task file names."""

    parameters: Combination

    def __init__(self, parameters: Combination) -> None:
        super().__init__(parameters)
        self.sees = parameters.sees
        self.allowance = parameters.reward.allowance
        self.market = Market.OPEN
        # Few of the papers expel anyone, but a member with no data must not draw wages.
        self.threshold = Mechanism.threshold if parameters.reputation.expels or self.allowance else 0
        self.books = Bookkeeper(parameters)
        self._sum = FedAvg(BandParameters(keep=1))

    def check(self, site: Site) -> None:
        parts = self.parameters
        labelled = site.labelled_probes is not None
        for part in parts.parts.values():
            part.check(site)
            if site.learner.privacy and part.publishes:
                raise FairmeshError(
                    f"{part.name} publishes {part.publishes}, which --train-epsilon can't cover"
                )
        if site.learner.privacy and parts.contribution.sees == Sight.SINGLE_UPDATES and not labelled:
            raise FairmeshError(
                f"without labelled public probes, {parts.contribution.name} publishes scores "
                "on your own rows, which --train-epsilon can't cover"
            )
        if self.allowance and site.rounds < 2:
            raise FairmeshError("wages are paid a round later, so a task with wages needs two rounds or more")

    def judge_conduct(self, turn: Turn) -> dict[int, Opinion]:
        opinions, outlook = super().judge_conduct(turn), self._outlook(turn)
        if outlook and Good.SCORES in self.parameters.contribution.gives:
            for member, opinion in self.parameters.reputation.opinions(outlook, turn.me).items():
                if member not in opinions or opinion.disbelief > opinions[member].disbelief:
                    opinions[member] = opinion
        # Dismissals must leave enough members to go on.
        trusted = [member for member in turn.ledger.trusted if member in opinions]
        trusted.sort(key=lambda member: -opinions[member].disbelief)
        for member in trusted[max(0, len(turn.ledger.trusted) - MIN_ROSTER) :]:
            opinions[member] = Opinion(opinions[member].belief, min(opinions[member].disbelief, SCALE // 2))
        return opinions

    def train(self, turn: Turn) -> Weights:
        parts, outlook = self.parameters, self._outlook(turn)
        own = replace(turn, site=replace(turn.site, samples=parts.reward.rows(turn)))
        trained = parts.personalisation.train(own, outlook.reputation.get(turn.me, 1.0) if outlook else 1.0)
        update = trained.values - turn.model.values
        shaped = parts.weighting.shape(turn, update)
        return trained if shaped is update else replace(trained, values=turn.model.values + shaped)

    def offer(self, turn: Turn, trained: Weights) -> Offer:
        parts, scores = self.parameters, _fresh_scores(turn, self.books.last(turn.ledger))
        claims = {
            name: [max(0.0, _postable(value, LARGEST)) for value in values]
            for part in parts.parts.values()
            for name, values in part.claim(turn, trained).items()
        }
        row = [scores.get(member) for member in range(max(scores, default=-1) + 1)]
        own = {"scores": row, "claims": claims, "synced": int(turn.memory.get("synced", 0))}
        note = {**self._proposal(turn.ledger), **own}
        if parts.is_open:
            public = self._public(turn, trained, turn.site.learner.initial)
            return Offer(turn.site.layout.peaks(public.values), note)
        offer = self._sum.offer(turn, self._public(turn, trained, turn.model))
        return replace(offer, note=note | offer.note)

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        books, trades = self.books.of(ledger, round_), round_.trades
        judges = {judge: trades[judge].bands for judge in books.judges}
        singles = tuple(
            Sum({member: (1.0,) * min(trades[member].shared, max(judges.values()))}, judges)
            for member in (scored(books) if judges else ())
        )
        if self.parameters.is_open:
            return singles
        traded = sorted(trades[member].shared for member in books.hired)[-MIN_ROSTER]
        selling = replace(round_, trades={m: replace(trades[m], bands=traded) for m in books.hired})
        weights = {m: max(_LEAST_WEIGHT, weight) for m, weight in normalised(books.weights).items()}
        buyers = {m: min(trades[m].bands, traded, math.ceil(BANDS * s)) for m, s in books.shares.items() if s}
        return (Sum(shared_sum(selling, weights).sellers, buyers), *singles)

    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        if self.parameters.is_open:
            return self._public(turn, trained, turn.site.learner.initial).values
        trained = self._public(turn, trained, turn.model)
        if index:
            return trained.values - turn.model.values
        pace = self.parameters.weighting.pace(self.books.of(turn.ledger, round_))
        paced = replace(trained, values=torch.lerp(turn.model.values, trained.values, pace))
        return self._sum.contribute(turn, round_, paced, index, sum_)

    def reward(self, turn: Turn, round_: Round, trained: Weights, opened: dict[int, Tensor]) -> Weights:
        parts, books, sums = (
            self.parameters,
            self.books.of(turn.ledger, round_),
            self.plan(turn.ledger, round_),
        )
        if not opened:
            return turn.model
        turn.memory["synced"] = torch.tensor(round_.number)
        if turn.me in books.judges:
            evidence = self._evidence(turn, books, trained, sums, opened)
            scores = {m: _postable(s, -LARGEST) for m, s in parts.contribution.measure(evidence).items()}
            turn.memory["scores"] = torch.tensor([*scores.items()], dtype=torch.float64)
        else:
            turn.memory.pop("scores", None)
        if parts.is_open:
            ahead = self.books.foresee(books, turn.me, scores)
            weights = parts.weighting.weigh(ahead) if ahead.hired else {}
            model = evidence.base
            if any(weight > 0 for weight in weights.values()):
                step = parts.weighting.combine(evidence, weights) * parts.weighting.pace(ahead)
                model = replace(model, values=model.values + step)
        else:
            trade = replace(round_.trades[turn.me], bands=sums[0].buyers[turn.me])
            model = self._sum.reward(
                turn, replace(round_, trades=round_.trades | {turn.me: trade}), trained, opened
            )
        return self._public(turn, model, trained)

    def personalise(self, turn: Turn) -> Weights:
        return super().personalise(replace(turn, model=self.parameters.personalisation.finish(turn)))

    def _proposal(self, ledger: Ledger) -> dict[str, str]:
        """All that is owed and not yet paid. No round follows the last, so it is paid as the one before."""
        last = self.books.last(ledger)
        if last is None or not self.allowance:
            return {}
        ahead = last.wages if ledger.settled + 1 == ledger.terms.rounds else {}
        due = [last.owed.get(m, 0) + ahead.get(m, 0) - entry.earned for m, entry in enumerate(ledger.members)]
        return wages.proposal([max(0, amount) for amount in due])

    def _evidence(
        self, turn: Turn, books: Books, trained: Weights, sums: tuple[Sum, ...], opened: dict[int, Tensor]
    ) -> Evidence:
        base, is_open = replace(turn.model, buffers=trained.buffers), self.parameters.is_open
        private, updates = self.parameters.personalisation.private(turn.site), {}
        for index, member in enumerate(scored(books), 0 if is_open else 1):
            bands = min(len(sums[index].sellers[member]), sums[index].buyers[turn.me])
            sold = turn.site.layout.spread(torch.arange(BANDS) < bands)
            update = opened[index] - base.values if is_open else opened[index]
            updates[member] = update * (sold if private is None else sold & ~private)
        return Evidence(turn, base, updates, {member: books.rows(member) for member in updates})

    def _public(self, turn: Turn, weights: Weights, filler: Weights) -> Weights:
        """`weights`, with the filler's values in place of those that never leave a member."""
        private = self.parameters.personalisation.private(turn.site)
        if private is None:
            return weights
        return replace(weights, values=torch.where(private, filler.values, weights.values))

    def _outlook(self, turn: Turn) -> Books | None:
        last = self.books.last(turn.ledger)
        return last and self.books.foresee(last, turn.me, _fresh_scores(turn, last))


def _fresh_scores(turn: Turn, last: Books | None) -> Values:
    """This member's scores for the last settled round, if it judged that one."""
    if last is None or "scores" not in turn.memory or turn.memory["synced"] != last.number:
        return {}
    return {int(member): score for member, score in turn.memory["scores"].tolist()}


def _postable(value: float, undefined: float) -> float:
    """Short, and within what the others accept in a note."""
    return undefined if math.isnan(value) else float(f"{min(max(value, -LARGEST), LARGEST):.5g}")
