"""A new mechanism with its own price. `pip install` this folder, then run with `--mechanism tickets`.

Each round's model costs a ticket, and the takings are paid out in the next round, by rows. A member that
can't afford a ticket still sells its update, and saves up.
"""

from dataclasses import replace

from pydantic import Field
from torch import Tensor

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.fedavg import EqualScorer
from fairmesh.mechanisms.fitting import Fitter
from fairmesh.mechanisms.interface import Design, Mechanism, Pricing, Trainer
from fairmesh.mechanisms.shared_sum import Holdings, SharedSum
from fairmesh.mechanisms.turn import Offer, Sum, Turn
from fairmesh.mechanisms.weights import capped_weights
from fairmesh.protocol.ledger.prices import OpenPrices
from fairmesh.protocol.ledger.state import Ledger, Market, Round
from fairmesh.settings import Settings


class TicketParameters(Settings):
    """The task file's [mechanism.parameters], in credits."""

    price: int = Field(default=100, ge=1, le=10**6)
    endowment: int = Field(default=200, ge=0, le=10**6)


class TicketOffice(SharedSum[Holdings]):
    def __init__(self, price: int) -> None:
        super().__init__()
        self._price = price

    def offer(self, turn: Turn[Holdings], trained: Weights) -> Offer:
        """Every member works out the same amounts from the ledger. The contract goes by the majority."""
        ledger = turn.ledger
        shares = capped_weights({member: ledger.members[member].samples for member in ledger.trusted})
        wages = tuple(int(ledger.pool * shares.get(member, 0)) for member in range(len(ledger.members)))
        charges = tuple(self._price if entry.credits >= self._price else 0 for entry in ledger.members)
        return replace(super().offer(turn, trained), wages=wages, charges=charges)

    def plan(self, ledger: Ledger, round_: Round) -> tuple[Sum, ...]:
        """Sellers seal their keys for a sum's buyers alone, so this is what enforces the price."""
        (sum_,) = super().plan(ledger, round_)
        paid = {m: bands for m, bands in sum_.buyers.items() if round_.trades[m].spent >= self._price}
        return (Sum(sum_.sellers, paid),)

    def apply(
        self, turn: Turn[Holdings], round_: Round, trained: Weights, opened: dict[int, Tensor]
    ) -> Weights:
        return super().apply(turn, round_, trained, opened) if opened else turn.model


def build(parameters: TicketParameters) -> Mechanism[Holdings]:
    return Mechanism(
        memory=Holdings,
        pricing=Pricing(Market.OPEN, OpenPrices(parameters.endowment)),
        scorer=EqualScorer(),
        trainer=Trainer(),
        aggregator=TicketOffice(parameters.price),
        finisher=Fitter(),
    )


TICKETS = Design(
    "Each round's model costs a ticket, and the takings go to the sellers.", TicketParameters, build
)
