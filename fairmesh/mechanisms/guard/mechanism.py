"""The hooks of the guard.

A member applies each sum on trial and keeps what it had before. The majority's verdict comes when the next
roster is sealed, and decides which of the two everyone builds on. So one member's doubt changes nothing.
"""

import json
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from statistics import median_low

import torch
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.completion import TO_TRAIN, complete
from fairmesh.mechanisms.bands.mechanism import Bands, shared_sum
from fairmesh.mechanisms.guard import checks
from fairmesh.mechanisms.guard.evidence import Grade
from fairmesh.mechanisms.guard.inquiry import Docket, Inquiry, Note
from fairmesh.mechanisms.turn import Offer, Sum, Turn, read_note
from fairmesh.protocol.ledger.opinions import SCALE, Opinion
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER, Ledger, Round
from fairmesh.settings import Settings

# In the mechanism's memory.
_OWN = "guard."
_GRADED = "guard.graded"  # the last round that this member checked, and its grade
_LONGEST = "guard.longest"  # of its own steps
_MODEL = "guard.model"  # before the sum on trial
_SAVED = "guard.saved."  # the rest of the memory at that time
_SPARE = "guard.spare"  # trained from that earlier model

_OUTRIGHT = 4.0  # times what is tolerated: a sum this bad is not even tried
_MOST_REPEATS = 16
_SUSPICION = Opinion(0, SCALE * 2 // 5)  # short of the half that dismisses


class GuardedBands(Bands):
    """Credits buy a prefix of one shared sum."""

    def __init__(self, parameters: Settings) -> None:
        super().__init__(parameters)
        self._docket = Docket()

    def judge_conduct(self, turn: Turn) -> dict[int, Opinion]:
        opinions, expected = super().judge_conduct(turn), self._expected(turn)
        struck = {member: _SUSPICION for member in expected.suspects if expected.strike(member)}
        for member, opinion in (struck | dict.fromkeys(expected.culprits, Opinion(0, SCALE))).items():
            opinions[member] = max(opinion, opinions.get(member, Opinion()), key=lambda o: o.disbelief)
        return opinions

    def train(self, turn: Turn) -> Weights:
        latest, expected = self._docket.latest(turn.ledger), self._expected(turn)
        turn.memory.pop(_SPARE, None)
        if _MODEL not in turn.memory or _last_grade(turn)[0] not in expected.refused:
            return self._catch_up(turn, expected)
        spare = self._catch_up(_undone(turn), expected)
        # A lone doubt must change nothing, so the member trains both models where it can afford to.
        if _last_grade(turn)[0] == latest.round and not (latest.open or turn.site.learner.privacy):
            turn.memory[_SPARE] = spare.values
            return self._catch_up(turn, latest)
        return replace(spare, values=(spare.values - turn.memory[_MODEL]).add_(turn.model.values))

    def offer(self, turn: Turn, trained: Weights) -> Offer:
        latest = self._docket.latest(turn.ledger)
        turn, trained = _following(latest, turn, trained)
        offer, grade = super().offer(turn, trained), _own_grade(turn, latest)
        if grade is None:
            return offer
        note = offer.note | {"graded": latest.round, "grade": grade}
        if _MODEL not in turn.memory or _last_grade(turn)[0] != latest.round:
            return replace(offer, note=note)
        undone = super().offer(_undone(turn), _retrained(turn, trained))
        peaks = torch.maximum(offer.peaks, undone.peaks)
        return replace(offer, peaks=peaks, note=note | {"undone": undone.note})

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        inquiry = self._docket.at(ledger, round_)
        round_ = _as_judged(inquiry, round_)
        sold = replace(round_, trades={m: round_.trades[m] for m in sorted(inquiry.sellers)})
        sum_ = shared_sum(sold, _qualities(sold) if inquiry.level else self.sizes(ledger, sold))
        return (Sum(sum_.sellers, {member: trade.bands for member, trade in round_.trades.items()}),)

    def contribute(self, turn: Turn, round_: Round, trained: Weights, index: int, sum_: Sum) -> Tensor:
        inquiry = self._docket.at(turn.ledger, round_)
        turn, trained = _following(inquiry, turn, trained)
        return super().contribute(turn, _as_judged(inquiry, round_), trained, index, sum_)

    def _apply(self, turn: Turn, round_: Round, trained: Weights, summed: Tensor) -> Weights:
        memory, inquiry = turn.memory, self._docket.at(turn.ledger, round_)
        longest = float(memory.get(_LONGEST, 0.0))
        turn, trained = _following(inquiry, turn, trained)
        round_, before = _as_judged(inquiry, round_), _without_guard(turn.memory)
        length = float((trained.values - turn.model.values).norm())
        # A member that has learnt its own rows barely moves, while others may still have far to go.
        excess = self.inspect(turn, round_, trained, summed, max(length, longest / 2))

        memory.clear()
        memory |= before
        grade = Grade.SOUND if excess <= 1 else Grade.BAD if excess <= 2 else Grade.GRAVE
        model = turn.model
        if excess <= _OUTRIGHT:
            model = super()._apply(replace(turn, memory=memory), round_, trained, summed)
            memory |= {_SAVED + name: value for name, value in before.items()}
            memory[_MODEL] = turn.model.values
        memory[_GRADED] = torch.tensor([round_.number, grade])
        memory[_LONGEST] = torch.tensor(max(length, longest))
        return model

    def inspect(
        self, turn: Turn, round_: Round, trained: Weights, summed: Tensor, own_length: float
    ) -> float:
        """How bad a sum is, as a multiple of what this member tolerates."""
        inquiry, site, values = self._docket.at(turn.ledger, round_), turn.site, turn.model.values
        bands = round_.trades[turn.me].bands
        prefix, held = torch.arange(BANDS) < bands, turn.memory.get("held", torch.zeros(BANDS))
        # On a band that the member is behind on, the sum rightly holds several rounds' steps.
        current = prefix & (held == inquiry.kept)
        step = float((summed - values).masked_fill_(self._spread(turn, ~current), 0).norm())
        repeats = _repeats(turn.ledger, round_.trades, inquiry.level)
        efforts = {m: turn.ledger.members[m].samples * repeats[m] for m in round_.trades}
        sellers = self.plan(turn.ledger, round_)[0].sellers
        pace = sum(weights[0] * efforts[m] for m, weights in sellers.items() if weights) / efforts[turn.me]
        own_length *= (int(current.sum()) / BANDS) ** 0.5
        excess = checks.excess_length(step, own_length, pace)
        if not (rows := checks.rows_for(site, round_.number, keen=inquiry.open)):
            return excess

        quality = _qualities(round_)
        par = sum(weights[0] * quality[m] for m, weights in sellers.items() if weights) / quality[turn.me]
        footing = checks.Footing(pace, par, missed=max(0, inquiry.kept - int(held.max())))
        bought = self._spread(turn, prefix)

        def outputs(after: Tensor) -> Tensor:
            after = after if bands == BANDS else torch.where(bought, after, values)
            moved = complete(
                replace(turn, model=replace(turn.model, values=after)), prefix | (held > 0), TO_TRAIN
            )
            return site.learner.outputs(site.learner.calibrate(moved, rows.samples), rows.samples.inputs)

        found = [outputs(after) for after in (values, trained.values, summed)]
        return max(excess, checks.excess_harm(site, rows, found, footing, inquiry))

    def personalise(self, turn: Turn) -> Weights:
        expected = self._expected(turn)
        if expected.refused and expected.settled - len(expected.refused) < 2:
            return turn.standalone
        doubted = _MODEL in turn.memory and _last_grade(turn)[0] in expected.refused
        return super().personalise(_undone(turn) if doubted else turn)

    def _expected(self, turn: Turn) -> Inquiry:
        """Where things will stand if the majority grades the last sum as this member did."""
        latest = self._docket.latest(turn.ledger)
        return latest.judged(_own_grade(turn, latest))

    def _catch_up(self, turn: Turn, expected: Inquiry) -> Weights:
        """Train where the schedule stood at the last sum kept, and make up for some of the rounds lost."""
        learner = copy(turn.site.learner)
        extra = 0 if learner.privacy else expected.catch_up(turn.site.rounds)
        level = expected.levels_next(turn.site.rounds) and not learner.privacy
        epochs = learner.training.epochs * (1 + extra) * _repeats(turn.ledger, [turn.me], level)[turn.me]
        learner.training = learner.training.model_copy(update={"epochs": epochs})
        ledger = replace(turn.ledger, settled=turn.ledger.settled - expected.owed + extra // 2)
        return super().train(replace(turn, site=replace(turn.site, learner=learner), ledger=ledger))


def _qualities(round_: Round) -> dict[int, int]:
    return {member: max(1, round_.reputations[member]) for member in round_.trades}


def _repeats(ledger: Ledger, members: Iterable[int], level: bool) -> dict[int, int]:
    """For a level sum, a small member goes over its rows until it has taken the median member's steps."""
    typical = median_low(ledger.members[m].samples for m in ledger.trusted)
    most = _MOST_REPEATS if level else 1
    return {m: max(1, min(most, round(typical / ledger.members[m].samples))) for m in members}


def _last_grade(turn: Turn) -> tuple[int, Grade]:
    graded, grade = turn.memory[_GRADED].tolist() if _GRADED in turn.memory else (-1, 0)
    return graded, Grade(grade)


def _own_grade(turn: Turn, latest: Inquiry) -> Grade | None:
    if latest.round in turn.faults:
        return Grade.GRAVE
    graded, grade = _last_grade(turn)
    return grade if graded == latest.round else None


def _without_guard(memory: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in memory.items() if not name.startswith(_OWN)}


def _undone(turn: Turn) -> Turn:
    """As it was before the sum on trial."""
    saved = {
        name.removeprefix(_SAVED): value for name, value in turn.memory.items() if name.startswith(_SAVED)
    }
    return replace(turn, model=replace(turn.model, values=turn.memory[_MODEL]), memory=saved)


def _retrained(turn: Turn, trained: Weights) -> Weights:
    """For the model before the sum on trial. Without a spare, the step is moved across."""
    if _SPARE in turn.memory:
        return replace(trained, values=turn.memory[_SPARE])
    return replace(trained, values=(trained.values - turn.model.values).add_(turn.memory[_MODEL]))


def _following(inquiry: Inquiry, turn: Turn, trained: Weights) -> tuple[Turn, Weights]:
    """The member's state and update, once it bows to the verdicts so far."""
    if _MODEL in turn.memory and _last_grade(turn)[0] in inquiry.refused:
        return _undone(turn), _retrained(turn, trained)
    return turn, trained


def _as_judged(inquiry: Inquiry, round_: Round) -> Round:
    """Nobody holds a refused sum, and nobody buys bands that the sellers don't hold or too few share."""
    offers = dict(round_.offers)
    for member in round_.trades if inquiry.refused else ():
        note = read_note(round_, member, Note)
        if note.graded in inquiry.refused and note.undone is not None:
            offers[member] = replace(offers[member], note=json.dumps(note.undone).encode())
    sold = [round_.trades[member] for member in inquiry.sellers]
    traded = min(max(trade.bands for trade in sold), sorted(trade.shared for trade in sold)[-MIN_ROSTER])
    trades = {m: replace(trade, bands=min(trade.bands, traded)) for m, trade in round_.trades.items()}
    return replace(round_, offers=offers, trades=trades)
