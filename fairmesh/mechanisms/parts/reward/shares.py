"""Rewards in the model itself. Sellers release the keys to a member's share of the bands, and no more."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat

from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.parts.books import Books, Values, normalised
from fairmesh.mechanisms.parts.memory import PartTurn
from fairmesh.mechanisms.parts.slots import Good, Reward
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER


def _of_best(values: Values) -> Values:
    """At least a band each: a member with none would not be hired, and so never be scored again."""
    shares = normalised(values)
    return {member: max(1 / BANDS, share / max(shares.values())) for member, share in shares.items()}


class Cffl(Reward):
    """A share of the model by reputation times rows."""

    name: str = "cffl"
    source = "Lyu et al. 2020"
    needs = (Good.SCORES,)
    rations = True

    def shares(self, books: Books) -> Values:
        return _of_best({member: books.reputation[member] * books.rows(member) for member in books.roster})


class Cgsv(Reward):
    """A share of the model by tanh(`altruism` times reputation)."""

    name: str = "cgsv"
    source = "Xu et al. 2021"
    needs = (Good.SCORES,)
    rations = True

    altruism: PositiveFloat = 1.0

    def shares(self, books: Books) -> Values:
        return _of_best({m: math.tanh(self.altruism * books.reputation[m]) for m in books.roster})


class Hffl(Reward):
    """One model for each tier of rows. The run has a stage for each, and a tier stops when its own ends."""

    name: str = "hffl"
    source = "Zhang et al. 2020"
    rations = True

    tiers: int = Field(default=3, ge=1, le=64)

    def entry_level(self, rows: Mapping[int, int], settled: int, rounds: int) -> tuple[int, bool]:
        """The fewest rows that take part in this stage, and whether it is the last."""
        ordered = sorted(rows.values())
        # A sum needs three sellers, so the top tier has that many.
        floors = sorted(
            {
                ordered[min(len(ordered) * t // self.tiers, len(ordered) - MIN_ROSTER)]
                for t in range(self.tiers)
            }
        )
        floor = floors[settled * len(floors) // rounds]
        return floor, floor == floors[-1]

    def shares(self, books: Books) -> Values:
        floor, _ = self.entry_level({m: books.rows(m) for m in books.members}, books.settled, books.rounds)
        return {member: float(books.rows(member) >= floor) for member in books.roster}

    def rows(self, turn: PartTurn) -> Samples:
        ledger, own = turn.ledger, turn.site.samples
        sizes = {member: ledger.members[member].samples for member in ledger.trusted}
        floor, last = self.entry_level(sizes, ledger.settled, turn.site.rounds)
        count = len(own) if last else min(floor, len(own))
        owed = torch.arange(count) * len(own) // count
        return own.take(owed.repeat(len(own) // count))  # a stage is short, so it gets a full round's steps
