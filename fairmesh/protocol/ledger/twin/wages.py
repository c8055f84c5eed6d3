"""Pays out the budget that was escrowed in the pool, by what a majority proposes in its offers' notes."""

import re
from collections.abc import Sequence

from fairmesh.protocol.ledger.calls import Ready
from fairmesh.protocol.ledger.state import MAX_MEMBERS, Ledger, majority

_DIGITS = 9
_PROPOSAL = re.compile(rb'\{"pay":"([0-9]{0,%d})' % (_DIGITS * MAX_MEMBERS))


def proposal(amounts: Sequence[int]) -> dict[str, str]:
    """The first entry of a note, given an amount for each id. What doesn't fit is left for a later round."""
    return {"pay": "".join(str(min(amount, 10**_DIGITS - 1)).zfill(_DIGITS) for amount in amounts)}


def propose(ledger: Ledger, call: Ready) -> None:
    if not ledger.terms.allowance or (digits := _proposed(call)) is None:
        return
    trusted = ledger.trusted
    offers = [offer for member in trusted if isinstance(offer := ledger.answers.get(member), Ready)]
    if sum(_proposed(offer) == digits for offer in offers) >= majority(len(trusted)):
        ledger.agreed_wages = ledger.step, digits


def quote(ledger: Ledger, roster: list[int]) -> dict[int, int]:
    """All zero if no majority agreed, or if later rounds would go short."""
    step, digits = ledger.agreed_wages
    named = len(digits) // _DIGITS if step == ledger.step else 0
    wages = {m: int(digits[_DIGITS * m :][:_DIGITS]) if m < named else 0 for m in roster}
    reserved = ledger.terms.allowance * (ledger.terms.rounds - ledger.settled - 1)
    return wages if sum(wages.values()) + reserved <= ledger.pool else dict.fromkeys(roster, 0)


def _proposed(call: Ready) -> bytes | None:
    found = _PROPOSAL.match(call.note)
    return found[1] if found else None
