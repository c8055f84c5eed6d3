"""Who holds and who buys which sub-model. Everything here is read from the ledger, so all members agree."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import chain

import numpy as np
from pydantic import Base64Bytes, BaseModel, NonNegativeInt
from torch import Tensor

from fairmesh.mechanisms.fedsac.neurons import IMPORTANCE, Neurons
from fairmesh.mechanisms.turn import read_note
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import Ledger, Outcome, Round


class Note(BaseModel):
    held: NonNegativeInt = 0  # the round in which the member last received its sub-model
    importance: Base64Bytes = b""


def share(round_: Round, member: int, beta: float) -> int:
    """The paper's reputation, in basis points. Decimal's exp gives the same digits on every machine."""
    gap = round_.reputations[member] - max(round_.reputations.values())
    return int(SCALE * (Decimal(beta) * gap / SCALE).exp())


def held_round(ledger: Ledger, round_: Round, member: int) -> int:
    """What the member says, if it did buy in that round; else 0, for the initial model."""
    claimed = read_note(round_, member, Note).held
    if not 0 < claimed < round_.number:
        return 0
    past = ledger.history[claimed - 1]
    return claimed if past.outcome == Outcome.SETTLED and member in past.trades else 0


def settled_before(ledger: Ledger, number: int) -> Iterator[Round]:
    """The latest first."""
    return (past for past in reversed(ledger.history[: number - 1]) if past.outcome == Outcome.SETTLED)


def published(round_: Round, neurons: Neurons) -> np.ndarray | None:
    """Only a member of the highest reputation gets the whole model, so only its word counts."""
    best = max(round_.reputations.values())
    for member in round_.trades:
        if round_.reputations[member] == best:
            packed = read_note(round_, member, Note).importance
            if len(packed) == neurons.count * IMPORTANCE.itemsize:
                return np.frombuffer(packed, IMPORTANCE)
    return None


def importance_in(ledger: Ledger, round_: Round, neurons: Neurons) -> np.ndarray:
    """The last that was published; until then all neurons count the same."""
    for past in chain([round_], settled_before(ledger, round_.number)):
        if (importance := published(past, neurons)) is not None:
            return importance
    return np.zeros(neurons.count, IMPORTANCE)


def bought_mask(ledger: Ledger, round_: Round, member: int, neurons: Neurons, beta: float) -> Tensor:
    importance = importance_in(ledger, round_, neurons)
    return neurons.mask(neurons.keep(importance, share(round_, member, beta)))
