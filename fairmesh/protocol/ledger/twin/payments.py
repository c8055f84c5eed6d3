"""The open market's wages and charges: whatever a majority proposes, within the escrowed budget."""

from collections.abc import Sequence

from fairmesh.protocol.ledger.calls import Ready
from fairmesh.protocol.ledger.state import Ledger, Market, majority

MAX_AMOUNT = 2**32 - 1


def propose(ledger: Ledger, call: Ready) -> None:
    if ledger.terms.market != Market.OPEN or not (call.wages or call.charges):
        return
    trusted = ledger.trusted
    offers = [offer for member in trusted if isinstance(offer := ledger.answers.get(member), Ready)]
    backers = sum((offer.wages, offer.charges) == (call.wages, call.charges) for offer in offers)
    if backers >= majority(len(trusted)):
        ledger.agreed = call


def quote(ledger: Ledger, roster: list[int]) -> dict[int, tuple[int, int]]:
    """What each earns and spends. All zero if no majority agreed, or if later rounds would go short."""
    agreed, nothing = ledger.agreed, dict.fromkeys(roster, (0, 0))
    if agreed is None or agreed.step != ledger.step:
        return nothing
    payments = {
        m: (_amount(agreed.wages, m), min(_amount(agreed.charges, m), ledger.members[m].credits))
        for m in roster
    }
    reserved = ledger.terms.budget * (ledger.terms.rounds - ledger.settled - 1)
    cost = sum(earned - spent for earned, spent in payments.values())
    return payments if cost + reserved <= ledger.pool else nothing


def _amount(amounts: Sequence[int], member: int) -> int:
    return amounts[member] if member < len(amounts) else 0
