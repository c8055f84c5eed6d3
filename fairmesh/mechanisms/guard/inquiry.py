"""The majority's verdicts on sums, and the search for who spoils them. Every member works out the same.

Members grade a round's sum in the note of their next offer. So the verdict is public just as the next
roster is sealed, in time to choose that round's sellers. Those who are left out still buy, and so stay
up to date and grade the sum.
"""

from dataclasses import dataclass, replace
from statistics import median_high, median_low
from typing import Any

from pydantic import BaseModel

from fairmesh.mechanisms.guard.evidence import Alarm, Grade, Members, choose_test, find_partners, is_needed
from fairmesh.mechanisms.turn import derive_seed, read_note
from fairmesh.protocol.ledger.state import MIN_ROSTER, Ledger, Outcome, Round, majority

_MEMORY = 50  # rounds for which an alarm is evidence
_CONTROLS = 2  # sums without a suspect that must pass before it is blamed
_RETRIAL = 2  # rounds between further tests of a suspect that is neither cleared nor blamed
_PATIENCE = 14  # refusals with no culprit found, after which slow sums are put down to unlike data
_MOST_EXTRA = 3
_AUDITED_RUN = 10  # rounds; a run this long spends its second sum on a look at the small members


class Note(BaseModel):
    graded: int = 0  # the round
    grade: Grade = Grade.SOUND
    undone: dict[str, Any] | None = None  # the note that stands if that round's sum is refused


@dataclass(frozen=True)
class Inquiry:
    # The latest round.
    round: int = 0
    roster: Members = frozenset()
    sellers: Members = frozenset()
    pairs: bool = True  # whether the network is large enough to leave out two members at once
    pressed: bool = False  # whether the rest of the run is needed to make up for lost training
    extra: int = 0  # rounds of lost training that were made up for in it
    level: bool = False  # whether all its sellers counted alike, so that a small cheat would show

    alarms: tuple[Alarm, ...] = ()
    named: int = 0  # how many rounds had settled when the suspects were named
    passes: int = 0  # since then
    suspects: Members = frozenset()
    reprieved: Members = frozenset()  # suspects that have passed once, and need to again
    culprits: Members = frozenset()
    fruitless: int = 0

    settled: int = 0
    refused: frozenset[int] = frozenset()  # rounds
    kept: int = 0  # the last round that wasn't
    owed: int = 0  # rounds of training lost to refusals

    @property
    def open(self) -> bool:
        return bool(self.suspects & self.roster)

    @property
    def lenient(self) -> bool:
        """Any average of untrained models is slow, and the long steps of catching up are rough."""
        untrained, catching_up = not (self.kept or self.open), self.pressed and self.passes > 0
        return untrained or catching_up or self.fruitless >= _PATIENCE

    def catch_up(self, rounds: int) -> int:
        """How many rounds of lost training to add to the next one."""
        spread = -(-self.owed // max(1, rounds - self.settled))
        return 0 if self.open and not self._is_pressed(rounds) else min(_MOST_EXTRA, spread)

    def levels_next(self, rounds: int) -> bool:
        audit = self.settled == 1 and rounds >= _AUDITED_RUN
        return audit or (self.open and not self._is_pressed(rounds))

    def strike(self, suspect: int) -> Grade:
        """The worst grade of a sum in which this was the only suspect."""
        blamed = self.suspects | self.culprits
        return max((a.grade for a in self.alarms if a.sellers & blamed == {suspect}), default=Grade.SOUND)

    def judged(self, grade: Grade | None) -> "Inquiry":
        """After the verdict on the latest round; None if too few graded it."""
        if grade is None:
            return replace(self, kept=self.round)
        return (self._passed() if grade == Grade.SOUND else self._alarmed(grade))._concluded()

    def sealed(self, round_: Round, rounds: int) -> "Inquiry":
        roster, trusted = Members(round_.trades), len(round_.reputations)
        least, extra = max(MIN_ROSTER, majority(trusted)), self.catch_up(rounds)
        sealed = replace(self, round=round_.number, roster=roster, pairs=trusted - least > 1, extra=extra)
        sealed = replace(sealed, pressed=self._is_pressed(rounds), level=self.levels_next(rounds))
        sellers = roster - sealed._left_out(len(roster) - least)
        return replace(sealed, sellers=sellers, settled=self.settled + 1, owed=self.owed - extra)

    def _is_pressed(self, rounds: int) -> bool:
        return self.owed >= _MOST_EXTRA * (rounds - self.settled - 1)

    def _alarmed(self, grade: Grade) -> "Inquiry":
        recent = (alarm for alarm in self.alarms if alarm.round > self.round - _MEMORY)
        explained = self.sellers & (self.suspects | self.culprits)
        return replace(
            self._discarded(),
            alarms=(*recent, Alarm(self.round, self.sellers, grade)),
            named=self.named if explained else self.settled,
            passes=self.passes if explained else 0,
            suspects=self.suspects if explained else self.suspects | self.sellers,
            fruitless=self.fruitless + 1,
        )

    def _passed(self) -> "Inquiry":
        # Whoever saw nothing wrong in the sum that opened the inquiry has trained on it, so this is no test.
        if self.open and self.named == self.settled - 1 and not self.pressed:
            return self._discarded()
        # One pass may be luck, and clearing these would leave an alarm with nobody to account for it.
        tried = self.suspects & self.sellers - self.reprieved if self.fruitless > 1 else Members()
        struck = Members(member for member in tried if self.strike(member))
        suspects = self.suspects - self.sellers | struck
        # Tests start from one model, so that they compare; and the better it gets, the less a cheat shows.
        testing = suspects and self.suspects & self.sellers and not self.pressed
        judged = self._discarded() if testing else replace(self, kept=self.round)
        passes, reprieved = self.passes + 1 if suspects else 0, (self.reprieved | struck) & suspects
        return replace(judged, passes=passes, suspects=suspects, reprieved=reprieved)

    def _discarded(self) -> "Inquiry":
        return replace(self, refused=self.refused | {self.round}, owed=self.owed + 1 + self.extra)

    def _concluded(self) -> "Inquiry":
        found = Members()
        if self.passes >= _CONTROLS:
            partners = find_partners(self.alarms, pairs=self.pairs)
            found = Members(m for m in self.suspects if self._is_grave(m) and is_needed(m, partners))
        suspects, culprits = self.suspects - found, self.culprits | found
        # Alarms that are accounted for must not count against anyone in a later inquiry.
        alarms = self.alarms if suspects else tuple(a for a in self.alarms if not a.sellers & culprits)
        fruitless = 0 if found else self.fruitless
        return replace(self, alarms=alarms, suspects=suspects, culprits=culprits, fruitless=fruitless)

    def _is_grave(self, suspect: int) -> bool:
        """Liars can tip a wavering verdict, but can't make most sums with a member grave."""
        grades = [alarm.grade for alarm in self.alarms if suspect in alarm.sellers]
        return self.strike(suspect) == Grade.GRAVE and median_high(grades) == Grade.GRAVE

    def _left_out(self, room: int) -> Members:
        culprits = Members(sorted(self.culprits & self.roster)[:room])
        roster, room = self.roster - culprits, room - len(culprits)
        suspects = self.suspects & roster
        if not suspects or not room:
            return culprits
        if self.pressed and self.passes:
            return culprits | Members(sorted(suspects)[:room])
        if test := choose_test(find_partners(self.alarms, pairs=self.pairs), roster, suspects, room):
            return culprits | test
        drawn = sorted(suspects, key=lambda member: derive_seed(self.round, member))
        if self.passes:
            untried = [member for member in drawn if not self.strike(member)]
            tried = untried[: max(1, len(untried) // 3)] or (drawn[:1] if self.round % _RETRIAL == 0 else [])
            drawn = [member for member in drawn if member not in tried]
        return culprits | Members(drawn[:room])


class Docket:
    """Works out each round's inquiry once. A round's step is a hash of all that came before it."""

    def __init__(self) -> None:
        self._known: dict[bytes, Inquiry] = {}

    def latest(self, ledger: Ledger) -> Inquiry:
        """As of the last settled round, whose verdict is still to come."""
        return self._replay(ledger, len(ledger.history), [])

    def at(self, ledger: Ledger, round_: Round) -> Inquiry:
        return self._known.get(round_.step) or self._replay(ledger, round_.number - 1, [round_])

    def _replay(self, ledger: Ledger, stop: int, unknown: list[Round]) -> Inquiry:
        inquiry = Inquiry()
        for index in reversed(range(stop)):
            ended = ledger.history[index]
            if ended.outcome == Outcome.SETTLED:
                if ended.step in self._known:
                    inquiry = self._known[ended.step]
                    break
                unknown.append(ended)
        for round_ in reversed(unknown):
            judged = inquiry.judged(_verdict(inquiry, round_))
            inquiry = self._known[round_.step] = judged.sealed(round_, ledger.terms.rounds)
        return inquiry


def _verdict(inquiry: Inquiry, following: Round) -> Grade | None:
    """The lower median, so that it takes a majority to refuse."""
    notes = (read_note(following, member, Note) for member in inquiry.roster & set(following.trades))
    grades = [note.grade for note in notes if note.graded == inquiry.round]
    return median_low(grades) if len(grades) >= majority(len(inquiry.roster)) else None
