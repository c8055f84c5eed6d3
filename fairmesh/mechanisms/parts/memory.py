"""What a member of a combined mechanism remembers, and the part of it that the parts see."""

from dataclasses import dataclass, field

from torch import Tensor

from fairmesh.mechanisms.parts.books import Books, Values
from fairmesh.mechanisms.shared_sum import Holdings
from fairmesh.mechanisms.turn import Turn

PartTurn = Turn[dict[str, Tensor]]


@dataclass
class CombinedMemory(Holdings):
    synced: int = 0  # the last round whose updates the member took in
    scores: dict[int, Tensor] = field(default_factory=dict)  # for that round's updates, if it was a judge
    parts: dict[str, Tensor] = field(default_factory=dict)

    def scores_for(self, books: Books | None) -> Values:
        fresh = books is not None and self.synced == books.number
        return {member: float(score) for member, score in sorted(self.scores.items())} if fresh else {}


def for_parts(turn: Turn[CombinedMemory]) -> PartTurn:
    return Turn(turn.site, turn.ledger, turn.me, turn.standalone, turn.model, turn.memory.parts, turn.faults)
