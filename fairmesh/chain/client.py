"""Deploys the ledger, follows it and sends it calls."""

from collections.abc import Callable
from typing import Self

from eth_abi.exceptions import EncodingError
from eth_account.signers.local import LocalAccount
from eth_utils.abi import function_signature_to_4byte_selector
from eth_utils.address import is_hex_address, to_checksum_address
from eth_utils.crypto import keccak

from fairmesh.chain import artifact
from fairmesh.chain.artifact import event_fields
from fairmesh.chain.dialects import CURRENT, DIALECTS, Dialect
from fairmesh.chain.replay import Entry, LedgerMismatch, Replay, sign, split_calls
from fairmesh.chain.rpc import ChainError, Log, Reverted, Rpc
from fairmesh.errors import FairmeshError
from fairmesh.protocol.ledger import calls, twin
from fairmesh.protocol.ledger.state import MAX_MEMBERS, Market, Terms

__all__ = ["Entry", "LedgerClient", "LedgerMismatch", "deploy", "event_fields", "gas_limit"]

_DEPLOYED_AT = function_signature_to_4byte_selector("deployedAt()")
_UNSEEN_MEMBERS = 4  # that may have been invited since the last sync


async def deploy(rpc: Rpc, account: LocalAccount, terms: Terms) -> str:
    """Returns the contract's address. The account gains no power over it."""
    try:
        code = artifact.init_code(terms)
    except EncodingError as error:
        raise twin.Refused("BadTerms") from error
    members, allowed = len(terms.founders), await rpc.block_gas_limit()
    # The limits leave a margin. Without it, they are about what these calls use.
    needed = max(gas_limit(kind, 0, members, terms) for kind in (calls.Ready, calls.Tally)) * 7 // 10
    if needed > allowed and members <= MAX_MEMBERS:
        raise FairmeshError(
            f"with {members} members, this task needs about {needed:,} gas in one transaction, "
            f"and the chain's blocks hold {allowed:,}"
        )
    gas = 500_000 + 225 * len(artifact.BYTECODE) + 60_000 * len(terms.founders)
    try:
        receipt = await rpc.send(account, None, code, gas)
    except Reverted as error:
        raise _named(error) from None
    if receipt.contract is None:
        raise ChainError("the chain mined the deployment and reported no address")
    return receipt.contract


class LedgerClient:
    """`ledger` is the twin's replay of members' signed calls. The contract's storage is never believed.

    Anyone can deploy the same code with other terms, so compare `ledger.terms` with those that were agreed.
    """

    def __init__(
        self,
        rpc: Rpc,
        address: str,
        dialect: Dialect,
        logs: list[Log],
        block: int,
        observe: Callable[[Entry], None] | None,
    ) -> None:
        opening, *self._backlog = split_calls(logs)
        self._rpc, self._observe = rpc, observe
        self._replay = Replay(rpc.chain_id, address, opening, dialect)
        self._fetched = block
        self._failure: Exception | None = None
        self.address = address
        self.ledger = self._replay.ledger
        self.block = opening[0].block  # the last one synced

    @classmethod
    async def open(cls, rpc: Rpc, address: str, observe: Callable[[Entry], None] | None = None) -> Self:
        """The ledger as it was deployed. `sync` calls `observe` right after it applies each entry."""
        if not is_hex_address(address):
            raise FairmeshError(f"{address!r} is not a contract's address")
        address = to_checksum_address(address)
        code = await rpc.code(address)
        if not code:
            raise FairmeshError(f"there is no contract at {address} on this chain")
        if (dialect := DIALECTS.get(keccak(code))) is None:
            raise FairmeshError(f"the contract at {address} is not the ledger of this or an earlier fairmesh")
        deployed = int.from_bytes(await rpc.call(address, _DEPLOYED_AT))
        logs, following = await rpc.logs(address, deployed)
        if not logs:
            raise LedgerMismatch(deployed, "the chain has no logs of the contract's deployment")
        return cls(rpc, address, dialect, logs, following - 1, observe)

    async def sync(self, wait: float = 0) -> list[Entry]:
        """Apply the calls mined since the last sync, waiting up to `wait` seconds for a block.

        Each entry goes to one caller only. After a failure to apply one, every later sync fails too.
        """
        self._raise_failure()
        logs, following = await self._rpc.logs(self.address, self._fetched + 1, 0 if self._backlog else wait)
        # Nothing is awaited from here on, so neither another task nor a cancellation can come between.
        self._raise_failure()
        groups = self._backlog + split_calls([log for log in logs if log.block > self._fetched])
        self._backlog, self._fetched = [], max(self._fetched, following - 1)
        try:
            entries = [self._apply(group) for group in groups]
        except Exception as error:
            self._failure = error
            raise
        self.block = self._fetched
        return entries

    async def submit(self, account: LocalAccount, call: calls.Call) -> int:
        """Returns the block in which the call was mined. `ledger` shows it after a `sync`."""
        if self._replay.dialect is not CURRENT:
            raise FairmeshError(
                f"the ledger at {self.address} is an earlier fairmesh's, and can only be read"
            )
        try:
            data = call.calldata(sign(account, self.ledger.domain, call))
        except EncodingError as error:
            raise FairmeshError(f"a value of {call.function()} doesn't fit the ledger's types") from error
        members = min(len(self.ledger.members) + _UNSEEN_MEMBERS, MAX_MEMBERS)
        gas = gas_limit(type(call), len(data), members, self.ledger.terms)
        try:
            return (await self._rpc.send(account, self.address, data, gas)).block
        except Reverted as error:
            raise _named(error) from None

    def _apply(self, logs: list[Log]) -> Entry:
        entry = self._replay.apply(logs)
        if self._observe:
            self._observe(entry)
        return entry

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def gas_limit(kind: type[calls.Call], size: int, members: int, terms: Terms) -> int:
    """Enough for a call of `size` bytes to close its phase, which an estimate can't know that it will."""
    level_words = -(-terms.tensors // 32)
    gas = 400_000 + 60 * size + 5_000 * members
    if kind in (calls.Ready, calls.Advance, calls.Update, calls.Leave, calls.Dismiss):  # may seal a roster
        gas += 100_000 + members * (55_000 + 9_000 * level_words) + 30_000 * level_words
        if terms.market == Market.OPEN:  # an offer may also carry the wages and charges
            gas += 130_000 + 8_000 * members
        if terms.market == Market.PAIRWISE:
            gas += 1_800 * members**2
    elif kind is calls.Tally:
        gas += 55_000 * members + 1_100 * members**2
    elif kind is calls.Vouch:  # may mint a balance
        gas += 15_000 * members
    elif kind in (calls.Release, calls.Review):  # may settle the round
        gas += 35_000 * members
    return gas


def _named(revert: Reverted) -> FairmeshError:
    name = artifact.ERRORS.get(revert.data[:4])
    return twin.Refused(name) if name else revert
