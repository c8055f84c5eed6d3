"""The tiers' models that a member holds, and which one a round builds on.

A model goes by the round in which it was bought. Round 0 stands for the initial model.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel
from torch import Tensor

from fairmesh.mechanisms.turn import Turn, read_note
from fairmesh.protocol.ledger.state import Ledger, Outcome, Round, Trade


@dataclass
class TierModels:
    """The latest of each tier. A member's `model` is the one bought last, a step of momentum ahead."""

    by_round: dict[int, Tensor] = field(default_factory=dict)


class Note(BaseModel):
    held: list[int] = []


def tier_now(earlier: Round, trades: Mapping[int, Trade]) -> int:
    """The tier that an earlier round's model is for, since tiers are renumbered as members come and go.

    It moves with its buyers, and is never above one of them.
    """
    buyers = [member for member, trade in earlier.trades.items() if trade.bands and member in trades]
    shift = min((trades[member].tier - earlier.trades[member].tier for member in buyers), default=0)
    return max([earlier.tier + shift, *(trades[member].tier for member in buyers)])


def best_for(ledger: Ledger, models: Iterable[int], tier: int, trades: Mapping[int, Trade]) -> int:
    """That tier's latest model, or else the best below it."""
    tiers = {number: tier_now(ledger.history[number - 1], trades) for number in models}
    allowed = [number for number in tiers if tiers[number] >= tier]
    return min(allowed, key=lambda number: (tiers[number], -number), default=0)


def values_of(turn: Turn[TierModels], number: int) -> Tensor:
    return turn.memory.by_round[number] if number else turn.site.learner.initial.values


def start_for(turn: Turn[TierModels], tier: int, trades: Mapping[int, Trade]) -> Tensor:
    """The values from which this member would train a tier's model. Momentum stays within a tier."""
    held = turn.memory.by_round
    number = best_for(turn.ledger, held, tier, trades)
    goes_on = number == max(held, default=None) and tier_now(turn.ledger.history[number - 1], trades) == tier
    return turn.model.values if goes_on else values_of(turn, number)


def base_of(ledger: Ledger, round_: Round) -> tuple[int, list[int]]:
    """The model that a round builds on, and the members that hold it."""
    holders: dict[int, list[int]] = {}
    for member in round_.trades:
        for number in set(read_note(round_, member, Note).held):
            if 0 < number < round_.number and _has_bought(ledger.history[number - 1], member):
                holders.setdefault(number, []).append(member)
    base = best_for(ledger, holders, round_.tier, round_.trades)
    return base, holders.get(base, list(round_.trades))


def keep(turn: Turn[TierModels], round_: Round, values: Tensor) -> None:
    """A round's model replaces those of its tier."""
    held, history = turn.memory.by_round, turn.ledger.history
    others = {n: model for n, model in held.items() if tier_now(history[n - 1], round_.trades) != round_.tier}
    turn.memory.by_round = others | {round_.number: values}


def best_held(turn: Turn[TierModels]) -> int:
    held = turn.memory.by_round
    return best_for(turn.ledger, held, 0, turn.ledger.history[max(held) - 1].trades) if held else 0


def _has_bought(earlier: Round, member: int) -> bool:
    return (
        earlier.outcome == Outcome.SETTLED and member in earlier.trades and earlier.trades[member].bands > 0
    )
