"""When a run that owns all its peers should give up. A real consortium would wait for more."""

from collections.abc import Collection

from fairmesh.errors import FairmeshError
from fairmesh.protocol.ledger.state import MIN_ROSTER, Ledger, Outcome, Phase, Status, majority

_VOID_ROUNDS = 12  # in a row
_ATTEMPTS = 6
_FAILURES = (Outcome.TOO_FEW, Outcome.WITHHELD)  # the contract itself sets a limit to discards


def require_progress(ledger: Ledger, gone: Collection[int] = (), resumed: tuple[int, int] = (1, 1)) -> None:
    """Raise if the run can't finish. `gone` are the members whose processes have ended.

    Failures before the round and attempt at which it was `resumed` don't count, or it never could be.
    """
    if ledger.phase == Phase.FINISHED:
        return
    so_far = f"{ledger.settled} of {ledger.terms.rounds} rounds settled"
    standing = set(ledger.having(Status.INVITED, Status.CANDIDATE, Status.TRUSTED))
    if len(standing) < MIN_ROSTER:
        out = ", ".join(
            f"{m.label} {m.status.name.lower()}" for m in ledger.members if m.status > Status.TRUSTED
        )
        raise FairmeshError(f"fewer than {MIN_ROSTER} members are left ({out}); {so_far}")
    needed = max(MIN_ROSTER, majority(len(ledger.trusted or standing)))
    if len(standing.difference(gone)) < needed:
        raise FairmeshError(
            f"too many peers stopped ({', '.join(ledger.names(gone))}): a round needs {needed}; "
            f"{so_far}, and the same command resumes"
        )
    recent = ledger.history[max(resumed[0] - 1, len(ledger.history) - _VOID_ROUNDS) :]
    if len(recent) == _VOID_ROUNDS and all(ended.outcome in _FAILURES for ended in recent):
        raise FairmeshError(f"{_VOID_ROUNDS} rounds in a row were void, as when training diverges; {so_far}")
    if ledger.attempt - (resumed[1] if ledger.round == resumed[0] else 1) >= _ATTEMPTS:
        raise FairmeshError(f"round {ledger.round} failed {_ATTEMPTS} times; {so_far}")
