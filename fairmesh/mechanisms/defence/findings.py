"""Reading an audit's notes: whose accounts don't add up, and whose steps stand out."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median

import numpy as np

from fairmesh.crypto.audit import CHECKSUMS, checksum_matrix
from fairmesh.mechanisms.defence.settings import DefenceSettings
from fairmesh.mechanisms.defence.standing import Standing
from fairmesh.mechanisms.defence.testimony import Account, Testimony, sketches_of, unpack, witnesses
from fairmesh.mechanisms.turn import Sum
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.remarks import Finding, Pass, buyers_remarks, read_notes
from fairmesh.protocol.ledger.state import MIN_ROSTER, Ledger, Outcome, Round, majority

_DEVIATIONS = 3  # of the cosine between unrelated sketches
_FEWEST = 32  # numbers, for a sketch to give a length to within an eighth
_MOMENTUM = 4  # the steps by which it can set two members' models apart
_UNLIKE = 0.3  # of the share of a typical member's rows that count
_IDLE = 1e-3  # of the typical length
_FEWEST_ROWS = 16  # a step on fewer points anywhere, as when the others match a tiny member


class Audit:
    def __init__(
        self, ledger: Ledger, round_: Round, sum_: Sum, size: int, settings: DefenceSettings
    ) -> None:
        self._ledger, self._round, self._size, self._settings = ledger, round_, size, settings
        self._standing = Standing(ledger)
        self._places = {member: place for place, member in enumerate(round_.trades)}
        # The share of each member's rows that count, by its claim and the benchmark.
        entries = {member: ledger.members[member] for member in round_.trades}
        self._worth = {m: e.claim / e.samples * max(1, e.reputation) / SCALE for m, e in entries.items()}
        self._testimony = read_notes(round_, Pass.TESTIMONY, Testimony)
        self._witnessed = {m: self._testimony[m] for m in witnesses(round_) if m in self._testimony}
        steps = (review.step for review in round_.reviews[Pass.TESTIMONY].values())
        self._matrix = checksum_matrix(size, next(steps, b""))
        self._carried = unpack(self._testimony, "carried", "<i8", 1)
        self._flows = unpack(self._testimony, "flows", "<u4", len(self._places))
        self._sketches = {m: s for m, s in sketches_of(round_, size).items() if m in self._carried}
        self._weights = {m: math.hypot(*sold) or 1.0 for m, sold in sum_.sellers.items()}
        self._lengths = {m: math.hypot(*s.tolist()) / self._weights[m] for m, s in self._sketches.items()}
        self._typical_length = median(self._lengths.values()) if self._lengths else 0.0
        self._ratios = {
            m: own / self._typical_length for m, own in self._lengths.items() if self._typical_length
        }
        self._private = {
            m for m, account in read_notes(round_, Pass.SKETCHES, Account).items() if account.private
        }

    def findings(self) -> tuple[Finding, ...]:
        """The surest first. They sit out for as long as that leaves a quorum."""
        silent = [Finding(member=m, fault="silent") for m in self._places if m not in self._sketches]
        steps = sorted(
            (*self._odd_lengths(), *self._odd_directions()),
            key=lambda finding: not finding.grave and finding.fault != "idle",
        )
        found: dict[int, Finding] = {}
        lies = (*self._corrupt_slices(), *self._false_sketches(), *self._false_models())
        for finding in (*lies, *steps, *silent):
            found.setdefault(finding.member, finding)
        spare = len(self._places) - max(MIN_ROSTER, majority(len(self._round.reputations)))
        return tuple(f.model_copy(update={"sits_out": n < spare}) for n, f in enumerate(found.values()))

    def _proves(self, opponents: int) -> bool:
        """Whether so many must include an honest member."""
        return 2 * opponents >= len(self._round.reputations)

    def _corrupt_slices(self) -> Iterator[Finding]:
        """Honest members agree on what passed between them, so each dispute has a cheat in it."""
        flows, places = self._flows, self._places
        disputes = {
            (a, b)
            for a in flows
            for b in flows
            if a < b and (flows[a][places[b]] + flows[b][places[a]]).any()
        }
        opponents = Counter(member for pair in disputes for member in pair)
        while disputes:
            left = Counter(member for pair in disputes for member in pair)
            # Where nothing tells the two apart, they take turns to sit out.
            member = max(left, key=lambda m: (left[m], -len(self._standing.findings[m]), m))
            count = opponents[member]
            yield Finding(member=member, fault="corrupt", figure=count, grave=self._proves(count))
            disputes = {pair for pair in disputes if member not in pair}

    def _false_sketches(self) -> Iterator[Finding]:
        """Members that restarted have lost their slices. The others' word must do, for their total."""
        flows, places = self._flows, self._places
        restarted = [member for member in places if member not in flows]
        groups = [([member], own.sum(0, np.uint32)) for member, own in flows.items()]
        if restarted:
            theirs = (
                own[[places[member] for member in restarted]].sum(0, np.uint32) for own in flows.values()
            )
            groups.append((restarted, -sum(theirs, np.zeros(CHECKSUMS, np.uint32))))
        holdings = unpack(self._witnessed, "holdings", "<u4", len(places))
        for group, flow in (each for each in groups if self._sketches.keys() >= set(each[0])):
            said = np.sum([self._matrix @ self._sketches[m] + self._carried[m][0] for m in group], 0)
            owed, own = said.astype(np.uint32) - flow, [places[member] for member in group]
            held = (
                found[own].sum(0, np.uint32) for witness, found in holdings.items() if witness not in group
            )
            if dissent := _most([(found != owed).any() for found in held]):
                proven = group is not restarted and self._proves(dissent)
                yield from (Finding(member=m, fault="false", figure=dissent, grave=proven) for m in group)

    def _false_models(self) -> Iterator[Finding]:
        """What a member says that it carried beside its step, against what the witnesses would have."""
        views = unpack(self._witnessed, "views", "<i8", len(self._places))
        gain = math.sqrt(CHECKSUMS * np.square(self._matrix).mean())  # a length's, on its way into checksums
        # A member that missed a round carries the model with other momentum, and that is no lie.
        lately = [ended for ended in self._ledger.history if ended.outcome == Outcome.SETTLED][-2:]
        steps = 1 if all(ended.trades.keys() >= self._places.keys() for ended in lately) else _MOMENTUM
        views = {witness: view for witness, view in views.items() if all(witness in e.trades for e in lately)}
        for member, length in self._lengths.items():
            slack = steps * gain * self._weights[member] * max(length, self._typical_length)
            dues = [view[self._places[member]] for witness, view in views.items() if witness != member]
            # One that holds no model has nothing to differ by.
            if dissent := _most(
                [math.dist(due, self._carried[member][0]) > slack * due.any() for due in dues]
            ):
                yield Finding(member=member, fault="false", figure=dissent)

    def _rows_trained_on(self) -> dict[int, float]:
        return {
            member: trade.rows / self._worth[member] or self._ledger.members[member].samples
            for member, trade in self._round.trades.items()
        }

    def _odd_lengths(self) -> Iterator[Finding]:
        rows = self._rows_trained_on()
        usual_rows, settings, exact = median(rows.values()), self._settings, self._size >= _FEWEST
        # First steps are judged by their direction, and vary more in length.
        strict = exact and self._ledger.settled and any(r.rise for r in buyers_remarks(self._round).values())
        for member, length in self._ratios.items():
            excess = length / math.sqrt(max(1, rows[member] / usual_rows))  # more rows make more steps
            if excess > (min(settings.long, settings.oversized) if strict else settings.oversized):
                grave = excess > settings.oversized and exact and member not in self._private
                yield Finding(member=member, fault="oversized", figure=round(length, 1), grave=grave)
            elif length < _IDLE and exact:
                yield Finding(member=member, fault="idle")

    def _odd_directions(self) -> Iterator[Finding]:
        """Honest steps agree only on an untrained model. Later they are mostly noise, or pull against each
        other, so the only later step that counts is the next one of a member whose first was suspect.
        """
        settings, first = self._settings, not self._ledger.settled
        share, chance = settings.agreement, _DEVIATIONS / math.sqrt(self._size)
        exempt = self._unlike() | {m for m, rows in self._rows_trained_on().items() if rows < _FEWEST_ROWS}
        for member, (support, typical) in sorted(self._agreements().items(), key=lambda item: item[1]):
            if member in exempt or not (first or self._standing.is_due_a_second_look(member)):
                continue
            # A noisy step must only not oppose the others, and so must a later one unless they agree closely.
            strict = member not in self._private and (first or typical - support > settings.gap)
            bar = (share if strict else -abs(share)) * typical
            if typical > chance / 2 and support < min(bar, typical - chance):
                grave = first and support < min(bar, share * bar)
                yield Finding(member=member, fault="contrary", figure=support, typical=typical, grave=grave)

    def _unlike(self) -> set[int]:
        """Those whose rows the benchmark found unlike the rest. They pull another way, and weigh little."""
        rows = {member: worth * self._ledger.members[member].samples for member, worth in self._worth.items()}
        least_worth, usual_rows = _UNLIKE * median(self._worth.values()), median(rows.values())
        return {member for member in rows if self._worth[member] < least_worth and rows[member] < usual_rows}

    def _agreements(self) -> dict[int, tuple[float, float]]:
        """For each member, the cosine that a majority of the roster finds at most, and the one that is
        typical of the others. A member's own word counts for neither.
        """
        rows = {m: t.cosines for m, t in self._testimony.items() if len(t.cosines) == len(self._places)}
        cosines = {judge: {m: row[self._places[m]] for m in self._ratios} for judge, row in rows.items()}
        usual = {judge: [own[m] for m in own if m != judge] for judge, own in cosines.items()}
        found, needed = {}, majority(len(self._places))
        for member in self._ratios:
            judges = cosines.keys() - {member}
            if len(judges) >= needed and len(self._ratios) >= MIN_ROSTER:
                support = sorted(cosines[judge][member] for judge in judges)[needed - 1]
                typical = median(_median_without(usual[judge], cosines[judge][member]) for judge in judges)
                found[member] = support, round(typical, 2)
        return found


def _median_without(values: list[float], one: float) -> float:
    place = values.index(one)
    return median(values[:place] + values[place + 1 :])


def _most(dissents: list[bool]) -> int:
    """Their number, if they are at least two and most of the witnesses."""
    count = int(sum(dissents))
    return count if count >= max(2, majority(len(dissents))) else 0
