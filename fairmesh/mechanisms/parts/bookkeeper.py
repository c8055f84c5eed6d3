"""Takes each round's public notes through the parts, in the same way on every member."""

from dataclasses import replace

from fairmesh.mechanisms.parts.books import Books, Note, Values, best
from fairmesh.mechanisms.parts.combination import Combination
from fairmesh.mechanisms.settings import Sight
from fairmesh.mechanisms.turn import read_note
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import MIN_ROSTER, Ledger, Outcome, Round


class Bookkeeper:
    def __init__(self, parts: Combination) -> None:
        self._parts = parts
        self._latest: Books | None = None  # of a settled round, to go on from
        self._asked: Books | None = None

    def last(self, ledger: Ledger, before: int | None = None) -> Books | None:
        """The books of the last settled round, or of the last before round number `before`."""
        history = ledger.history[: before - 1] if before else ledger.history
        books = self._latest
        if books and (books.number > len(history) or history[books.number - 1].step != books.step):
            books = None
        for ended in history[books.number if books else 0 :]:
            if ended.outcome == Outcome.SETTLED:
                books = self._latest = self._write(books, ledger, ended)
        return books

    def of(self, ledger: Ledger, round_: Round) -> Books:
        books = self._asked
        if books is None or books.step != round_.step:
            books = self._asked = self._write(self.last(ledger, round_.number), ledger, round_)
        return books

    def foresee(self, books: Books, judge: int, scores: Values) -> Books:
        """The same round, with reputations as this judge's scores would leave them."""
        if not scores:
            return books
        ahead = replace(books, reports={judge: scores}, scores=scores, state=dict(books.state))
        self._revise(ahead)
        ahead.hired = [member for member in scores if member not in ahead.benched]
        return ahead

    def _write(self, last: Books | None, ledger: Ledger, round_: Round) -> Books:
        parts = self._parts
        books = Books(
            number=round_.number,
            step=round_.step,
            settled=last.settled + 1 if last else 0,
            rounds=ledger.terms.rounds,
            allowance=parts.reward.allowance,
            members={member: ledger.members[member] for member in round_.reputations},
            quality={member: value / SCALE for member, value in round_.reputations.items()},
            roster=list(round_.trades),
            notes={member: read_note(round_, member, Note) for member in round_.trades},
            state=dict(last.state) if last else {},
        )
        if parts.contribution.sketched:  # every member is a judge, and all find the same
            books.reports = dict.fromkeys(books.roster, parts.contribution.measure_sketches(books))
        elif last:
            books.reports = _reports(books, last)
        books.scores = parts.contribution.agree(books)
        known = last.reputation if last else {}
        books.reputation = {m: known.get(m, parts.reputation.start(books, m)) for m in books.members}
        self._revise(books)
        books.shares = parts.reward.shares(books)
        if parts.reputation.expels:
            books.shares = {m: 0.0 if m in books.benched else share for m, share in books.shares.items()}
        earned = self._hire(books, last.number if last else 0)
        parts.weighting.observe(books)
        books.weights = parts.weighting.weigh(books)
        if parts.sees == Sight.SINGLE_UPDATES:
            entitled = best((m for m in books.roster if books.shares[m]), books.quality)
            ranked = sorted(entitled, key=lambda member: -books.shares[member])
            books.judges = ranked if parts.is_open else ranked[: parts.judges]
            books.shares |= dict.fromkeys(books.judges, 1.0)  # they could add it up for themselves
        books.wages = _within(parts.reward.wages(replace(books, hired=earned)), books.allowance)
        owed = last.owed if last else {}
        books.owed = {m: owed.get(m, 0) + books.wages.get(m, 0) for m in owed | books.wages}
        return books

    def _revise(self, books: Books) -> None:
        rule = self._parts.reputation
        books.reputation = books.reputation | rule.revise(books)
        books.benched = rule.bench(books)

    def _hire(self, books: Books, previous: int) -> list[int]:
        """Returns those hired on merit, without any who only make up the numbers."""
        is_open = self._parts.is_open
        # An open round averages whole models, and one that missed a round would drag the rest back.
        able = [
            m for m in books.roster if books.shares[m] and (not is_open or books.notes[m].synced == previous)
        ]
        candidates = [member for member in able if member not in books.benched]
        chosen = self._parts.selection.hire(books, candidates) if candidates else []
        spare = best((member for member in books.roster if member not in chosen), books.reputation)
        spare.sort(key=lambda member: member not in candidates)
        lacking = max(0, (1 if is_open else MIN_ROSTER) - len(chosen))
        books.hired = sorted(chosen + spare[:lacking])
        return sorted(chosen)


def scored(books: Books) -> list[int]:
    """Whose single updates the judges open. The benched stay among them, so that they can recover."""
    return [member for member in books.roster if member in books.hired or member in books.benched]


def _reports(books: Books, last: Books) -> dict[int, Values]:
    subjects = set(scored(last)) & set(books.members)
    return {
        judge: {m: score for m, score in enumerate(note.scores) if score is not None and m in subjects}
        for judge, note in books.notes.items()
        if judge in last.judges
    }


def _within(wages: Values, allowance: int) -> dict[int, int]:
    total = sum(wages.values())
    return {m: int(wage * min(1.0, allowance / total)) for m, wage in wages.items() if wage > 0}
