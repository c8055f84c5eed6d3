"""Kang's multi-weight subjective logic. Every member is both a publisher and a worker."""

import statistics
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from fairmesh.mechanisms.parts.books import Books, Values, listed
from fairmesh.mechanisms.parts.slots import Good, Reputation
from fairmesh.protocol.ledger.opinions import SCALE, Opinion, Topic, opinion_of, upper_median
from fairmesh.protocol.ledger.state import Ledger, Status

Share = Annotated[float, Field(ge=0, le=1)]
_BASE_RATE = 0.5
_PRIOR_ROUNDS = 2  # of doubt in an opinion on the ledger, so that one rejection dismisses nobody


class View(NamedTuple):
    belief: float = 0.0
    disbelief: float = 0.0

    @property
    def uncertainty(self) -> float:
        return 1 - self.belief - self.disbelief

    @property
    def value(self) -> float:
        return self.belief + _BASE_RATE * self.uncertainty


class _Dealings(NamedTuple):
    """One publisher's with one worker: the faded sums of the closed slots, and the open slot's counts."""

    belief: float = 0.0
    disbelief: float = 0.0
    weight: float = 0.0
    good: int = 0
    bad: int = 0
    rounds: int = 0


def fuse(own: View, heard: View) -> View:
    overlap = own.uncertainty + heard.uncertainty - own.uncertainty * heard.uncertainty
    if overlap < 1e-9:
        return View((own.belief + heard.belief) / 2, (own.disbelief + heard.disbelief) / 2)
    return View(
        *((a * heard.uncertainty + b * own.uncertainty) / overlap for a, b in zip(own, heard, strict=True))
    )


def similarities(mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The correlation of one publisher's reputations with each row of `theirs`, in which NaN is unknown.

    It is 0 where it would be negative or undefined.
    """
    common = ~np.isnan(mine + theirs)
    count = np.maximum(1, common.sum(1, keepdims=True))
    a, b = (side - np.where(common, side, 0).sum(1, keepdims=True) / count for side in (mine, theirs))
    spread = np.sqrt(np.nansum(a**2, 1) * np.nansum(b**2, 1))
    return np.where(spread > 1e-9, np.maximum(0, np.nansum(a * b, 1)) / np.maximum(spread, 1e-9), 0)


def carried_opinions(ledger: Ledger) -> dict[int, View]:
    """What the members who stayed trusted thought of each member's conduct: the median opinion."""
    rows = {holder: ledger.members[holder].opinions[Topic.CONDUCT] for holder in ledger.trusted}
    views = {}
    for member in range(len(ledger.members)):
        held = [opinion_of(row, member) for holder, row in rows.items() if holder != member] or [Opinion()]
        margin = upper_median(opinion.belief - opinion.disbelief for opinion in held)
        median = next(opinion for opinion in held if opinion.belief - opinion.disbelief == margin)
        if ledger.members[member].status == Status.DISMISSED and margin >= 0:
            median = Opinion(0, SCALE)  # later rows may have dropped it
        if any(median):
            views[member] = View(median.belief / SCALE, median.disbelief / SCALE)
    return views


class SubjectiveLogic(Reputation):
    """Faded opinions, in which a rejection weighs more, fused with those of like-minded members."""

    name: str = "subjective-logic"
    source = "Kang et al. 2019"
    needs = (Good.VERDICTS,)

    negative: float = Field(default=0.6, ge=0.5, lt=1)  # a rejection's weight; an acceptance has the rest
    fading: float = Field(default=0.8, gt=0, le=1)  # from one slot to the next
    slot: PositiveInt = 3  # rounds
    link: float = Field(default=0.9, gt=0, le=1)  # the chance that a packet arrives
    by_similarity: bool = True  # false counts all recommenders alike
    threshold: Share = 0.5
    # Belief and disbelief from an earlier task, by address or name. `fairmesh mechanisms --after` writes it.
    earlier: dict[str, tuple[Share, Share]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_earlier(self) -> Self:
        for member, pair in self.earlier.items():
            if sum(pair) > 1 + 1e-9:
                raise ValueError(f"belief and disbelief in {member} add up to more than 1")
        return self

    def view(self, good: int, bad: int) -> View:
        """Of one slot."""
        pro, contra = (1 - self.negative) * good, self.negative * bad
        return View(self.link * pro / (pro + contra), self.link * contra / (pro + contra))

    def start(self, books: Books, member: int) -> float:
        return self._earlier(books, member).value

    def revise(self, books: Books) -> Values:
        dealings: dict[int, dict[int, _Dealings]] = dict(books.state.get(self.name, {}))
        for judge, report in books.reports.items():
            own = dealings[judge] = dict(dealings.get(judge, {}))
            for worker, score in report.items():
                # One who was dropped from an earlier task is not hired, and so can't earn its way back.
                if worker != judge and (earlier := self._earlier(books, worker)).value >= self.threshold:
                    opening = _Dealings(*earlier, weight=float(any(earlier)))
                    own[worker] = self._record(own.get(worker, opening), accepted=score > 0)
        books.state[self.name] = dealings
        places = {member: place for place, member in enumerate(books.members)}
        direct = np.full((len(places), len(places), 2), np.nan)
        for judge in dealings.keys() & places:
            for worker in dealings[judge].keys() & places:
                direct[places[judge], places[worker]] = self._faded(dealings[judge][worker])
        final = [self.fused(publisher, direct) for publisher in places.values()]
        return {
            worker: statistics.median_high(values)
            for worker, place in places.items()
            if (values := [views[place].value for views in final if place in views])
        }

    def fused(self, publisher: int, direct: np.ndarray) -> dict[int, View]:
        """`direct` has a belief and a disbelief for each publisher and worker; NaN where they never met."""
        values = direct[..., 0] + _BASE_RATE * (1 - direct.sum(2))
        known = ~np.isnan(values)
        trust = similarities(values[publisher], values) if self.by_similarity else np.ones(len(values))
        trust[publisher] = 0
        weights = (trust[:, None] * known)[..., None]
        heard = (np.nansum(weights * direct, 0) / np.maximum(weights.sum(0), 1e-300)).tolist()
        own = direct[publisher].tolist()
        return {w: fuse(View(*own[w]), View(*heard[w])) for w in np.flatnonzero(known[publisher]).tolist()}

    def bench(self, books: Books) -> set[int]:
        return {member for member, value in books.reputation.items() if value < self.threshold}

    def opinions(self, books: Books, holder: int) -> dict[int, Opinion]:
        views = {member: self._earlier(books, member) for member in books.members}
        for worker, record in books.state.get(self.name, {}).get(holder, {}).items():
            certainty = record.rounds / (record.rounds + _PRIOR_ROUNDS)
            views[worker] = View(*(certainty * side for side in self._faded(record)))
        return {
            m: Opinion(int(SCALE * view.belief), int(SCALE * view.disbelief)) for m, view in views.items()
        }

    def _earlier(self, books: Books, member: int) -> View:
        return View(*listed(self.earlier, books.members[member], (0.0, 0.0)))

    def _record(self, past: _Dealings, *, accepted: bool) -> _Dealings:
        if past.good + past.bad == self.slot:
            past = self._closed(past)
        return past._replace(good=past.good + accepted, bad=past.bad + (not accepted), rounds=past.rounds + 1)

    def _closed(self, past: _Dealings) -> _Dealings:
        belief, disbelief = self.view(past.good, past.bad)
        return _Dealings(
            self.fading * past.belief + belief,
            self.fading * past.disbelief + disbelief,
            self.fading * past.weight + 1,
            rounds=past.rounds,
        )

    def _faded(self, past: _Dealings) -> View:
        closed = self._closed(past)
        return View(closed.belief / closed.weight, closed.disbelief / closed.weight)
