"""What a member last bought, from which every view takes its tier and rows."""

from fairmesh.protocol.ledger.state import Ledger, Market, Outcome, Round
from fairmesh.protocol.ledger.twin import match


def last_purchase(ledger: Ledger, member: int) -> Round | None:
    """The last settled round in which it bought anything."""
    for ended in reversed(ledger.history):
        if ended.outcome == Outcome.SETTLED and member in ended.trades and ended.trades[member].bands:
            return ended
    return None


def tier_of(ledger: Ledger, member: int) -> int | None:
    """None outside the match market, and until it has bought a model."""
    bought = last_purchase(ledger, member) if ledger.terms.market == Market.MATCH else None
    return bought.trades[member].tier if bought else None


def effective_rows_of(ledger: Ledger, member: int) -> int | None:
    """None outside the match market."""
    if ledger.terms.market != Market.MATCH:
        return None
    entry = ledger.members[member]
    return match.effective_rows(entry) if entry.reputation else 0
