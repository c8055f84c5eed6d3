"""What members bought, in each market's own unit. Every view takes its tiers and rows from here."""

from fairmesh.protocol.ledger.prices import OpenPrices
from fairmesh.protocol.ledger.state import Ledger, Market, Outcome, Round, Status, Terms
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
    return match.effective_rows(entry) if entry.reputation or entry.status == Status.TRUSTED else 0


def rows_in(ended: Round) -> int:
    return sum(trade.rows for trade in ended.trades.values())


def amount_bought(terms: Terms, ended: Round, member: int) -> int:
    """Rows learnt from, bands or coordinates; or credits, where only the mechanism knows what they buy."""
    trade = ended.trades.get(member)
    if trade is None or ended.outcome != Outcome.SETTLED:
        return 0
    if terms.market == Market.MATCH:
        return rows_in(ended) if trade.bands else 0
    return trade.spent if terms.market == Market.PAIRWISE or has_charges(terms) else trade.bands


def has_charges(terms: Terms) -> bool:
    """Whether members of an open market start with credits, to pay the mechanism's own price."""
    return terms.market == Market.OPEN and OpenPrices(*terms.prices).endowment > 0


def has_credits(terms: Terms) -> bool:
    return terms.market != Market.OPEN or terms.budget > 0 or has_charges(terms)
