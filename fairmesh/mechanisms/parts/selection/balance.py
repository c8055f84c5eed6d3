"""A bandit that looks for the members whose classes together are the most even."""

import math

from pydantic import NonNegativeFloat, PositiveInt

from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.parts.books import Books
from fairmesh.mechanisms.parts.evidence import validation_rows
from fairmesh.mechanisms.parts.memory import PartTurn
from fairmesh.mechanisms.parts.slots import Selection
from fairmesh.mechanisms.turn import Site

_MOST_CLASSES = 100  # so that the mix fits in a note


def imbalance(mixes: list[list[float]]) -> float:
    """The Kullback-Leibler divergence of their mean from an even mix."""
    pooled = [sum(column) for column in zip(*mixes, strict=False)]
    total = sum(pooled)
    return sum(part / total * math.log(part / total * len(pooled)) for part in pooled if part)


class ClassBalance(Selection):
    """Starts from the member with the best bonus for being rarely hired, and evens out the classes."""

    name: str = "class-balance"
    source = "Yang et al. 2020"
    publishes = "the mix of classes that your model predicts"

    count: PositiveInt = 3
    curiosity: NonNegativeFloat = 0.2

    def check(self, site: Site) -> None:
        if not 0 < len(site.learner.schema.classes or ()) <= _MOST_CLASSES:
            raise FairmeshError(f"{self.name} needs a task with up to {_MOST_CLASSES} classes")

    def claim(self, turn: PartTurn, trained: Weights) -> dict[str, list[float]]:
        outputs = turn.site.learner.outputs(trained, validation_rows(turn.site).inputs)
        return {"mix": outputs.softmax(1).mean(0).tolist()}

    def hire(self, books: Books, candidates: list[int]) -> list[int]:
        # A mix is learnt only from the rounds in which a member was hired.
        tries, mixes = map(dict, books.state.get(self.name, ({}, {})))
        hired = [member for member in candidates if member not in tries][: self.count]

        def promise(member: int) -> float:
            bonus = self.curiosity * math.sqrt(1.5 * math.log(books.settled + 1) / tries[member])
            return bonus - imbalance([mixes[m] for m in (*hired, member) if m in mixes])

        while len(hired) < min(self.count, len(candidates)):
            hired.append(max((member for member in candidates if member not in hired), key=promise))
        for member in hired:
            count = tries[member] = tries.get(member, 0) + 1
            if claimed := books.notes[member].claims.get("mix"):
                pairs = zip(mixes.get(member, claimed), claimed, strict=False)
                mixes[member] = [old + (new - old) / count for old, new in pairs]
        books.state[self.name] = tries, mixes
        return hired
