"""The tiers' models that a member holds, and which one a round builds on."""

from dataclasses import dataclass, field

from pydantic import BaseModel
from torch import Tensor

from fairmesh.mechanisms.turn import Turn, read_note
from fairmesh.protocol.ledger.state import Ledger, Outcome, Round


@dataclass
class TierModel:
    round: int  # in which it was bought
    values: Tensor


@dataclass
class TierModels:
    """The latest of each tier. A member's `model` is the one bought last, a step of momentum ahead."""

    by_tier: dict[int, TierModel] = field(default_factory=dict)

    def nearest(self, tier: int) -> TierModel | None:
        """That tier's, or else the best below it."""
        found = min((held for held in self.by_tier if held >= tier), default=None)
        return None if found is None else self.by_tier[found]


class Note(BaseModel):
    held: list[int] = []  # the rounds in which the member bought its models


def start_for(turn: Turn[TierModels], tier: int) -> Tensor:
    """The values from which this member would train a tier's model."""
    models, nearest = turn.memory.by_tier, turn.memory.nearest(tier)
    if nearest is None:
        return turn.site.learner.initial.values
    goes_on = nearest is models.get(tier) and nearest.round == max(model.round for model in models.values())
    return turn.model.values if goes_on else nearest.values


def base_of(ledger: Ledger, round_: Round) -> tuple[int, list[int]]:
    """The round whose model this one builds on, or 0 for the initial model, and the members that hold it."""
    holders: dict[int, list[int]] = {}
    for member in round_.trades:
        for number in set(read_note(round_, member, Note).held):
            if 0 < number < round_.number and _may_carry(ledger.history[number - 1], member, round_.tier):
                holders.setdefault(number, []).append(member)
    base = min(holders, key=lambda number: (ledger.history[number - 1].tier, -number), default=0)
    return base, holders.get(base, list(round_.trades))


def _may_carry(earlier: Round, member: int, tier: int) -> bool:
    bought = (
        earlier.outcome == Outcome.SETTLED and member in earlier.trades and earlier.trades[member].bands > 0
    )
    return bought and earlier.tier >= tier
