"""A small asynchronous client for any EVM chain: send, call and follow logs."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout
from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address
from filelock import AsyncFileLock
from platformdirs import user_cache_path
from web3.providers.async_base import AsyncJSONBaseProvider
from web3.types import RPCEndpoint
from yarl import URL

from fairmesh.errors import FairmeshError

T = TypeVar("T")

LOCAL_CHAIN = "fairmesh/1"  # its client version; such a chain is free, refuses nonce gaps and has a long poll
DEVELOPMENT_CHAINS = (1337, 31337)  # Ganache; Hardhat and anvil
CONNECT_TIMEOUT = 10.0
ANSWER_TIMEOUT = 60.0
MINING_TIMEOUT = 300.0
LONGEST_POLL = 30.0
POLL_INTERVAL = 0.25
WIDEST_LOG_RANGE = 5000
TRANSACTION_GAS_CAP = 2**24  # EIP-7825; no method says whether a chain has it

# Clients agree on no error codes, so their words have to do.
NONCE_TAKEN = re.compile("nonce|underpriced|can't be replaced", re.IGNORECASE)
ALREADY_SENT = re.compile("already known|known transaction|already imported", re.IGNORECASE)
TOO_MUCH_GAS = re.compile("gas limit", re.IGNORECASE)


class ChainError(FairmeshError):
    """The chain refused a request, or its answer made no sense."""


class ChainUnreachable(ChainError):
    """The chain gave no answer. The same call may be tried again."""


class Reverted(ChainError):
    """The contract refused. `data` is its undecoded error, or empty if the chain doesn't tell."""

    def __init__(self, data: bytes = b"") -> None:
        cause = f"error 0x{data[:4].hex()}" if data else "no reason given; it may have run out of gas"
        super().__init__(f"the contract reverted ({cause})")
        self.data = data


@dataclass(frozen=True, slots=True)
class Receipt:
    block: int
    contract: str | None


_Outcome = tuple[Receipt, bool]  # and whether the transaction succeeded


@dataclass(frozen=True, slots=True)
class Log:
    block: int
    transaction: bytes
    topics: tuple[bytes, ...]
    data: bytes


class Rpc:
    chain_id: int

    def __init__(self, url: str) -> None:
        self._name = _public_name(url)
        self._url = URL(url)
        self._codec = AsyncJSONBaseProvider()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._nonces: dict[str, int] = {}
        self._in_doubt: dict[tuple[str, str | None, bytes], str] = {}
        self._local_gas_limit: int | None = None
        self._log_range = WIDEST_LOG_RANGE
        self._turn: Callable[[], AbstractAsyncContextManager[object]] = nullcontext

    async def __aenter__(self) -> Self:
        # web3's HTTP provider would resend transactions, and takes a lock in another thread for each request.
        self._session = ClientSession(
            headers={"Content-Type": "application/json", "User-Agent": "fairmesh"},
            timeout=ClientTimeout(ANSWER_TIMEOUT, sock_connect=CONNECT_TIMEOUT),
            raise_for_status=self._check_status,
        )
        try:
            self.chain_id = await self._ask(_number, "eth_chainId")
            client = await self._client_version()
            if client.startswith("Ganache"):
                self._turn = _host_wide_turn
            if client == LOCAL_CHAIN:
                self._local_gas_limit = await self.block_gas_limit()
        except BaseException:
            await self._session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, to: str, data: bytes) -> bytes:
        return await self._ask(_bytes, "eth_call", {"to": to, "data": _hex(data)}, "latest")

    async def code(self, address: str) -> bytes:
        return await self._ask(_bytes, "eth_getCode", address, "latest")

    async def block_gas_limit(self) -> int:
        return (await self._ask(_limits, "eth_getBlockByNumber", "latest", False))[0]

    async def send(self, account: LocalAccount, to: str | None, data: bytes, gas: int) -> Receipt:
        """Wait until the transaction is mined; `to=None` deploys.

        Repeating a send that raised `ChainUnreachable` is safe: if the first one arrived, this reports on it.
        """
        intent = (account.address, to, data)
        async with self._locks[account.address]:
            earlier, outcome = self._in_doubt.get(intent), None
            if earlier is None or not await self._has_arrived(earlier):
                outcome = await self._submit(account, to, data, gas)
            receipt, succeeded = outcome or await self._await_receipt(self._in_doubt[intent])
            reason = b"" if succeeded else await self._revert_data(*intent, receipt.block)
            del self._in_doubt[intent]
        if not succeeded:
            raise Reverted(reason)
        return receipt

    async def fund_for_development(self, accounts: Iterable[str]) -> None:
        """Share out half of a development chain's first unlocked account. Any other chain is left alone."""
        if self.chain_id not in DEVELOPMENT_CHAINS or not await self._ask(_number, "eth_gasPrice"):
            return
        accounts = list(accounts)
        for donor in (await self._ask(list, "eth_accounts"))[:1]:
            gift = await self._ask(_number, "eth_getBalance", donor, "latest") // (2 * len(accounts))
            transfers = [{"from": donor, "to": account, "value": hex(gift)} for account in accounts]
            for sent in [await self._ask(str, "eth_sendTransaction", transfer) for transfer in transfers]:
                await self._await_receipt(sent)

    async def logs(self, address: str, from_block: int, wait: float = 0) -> tuple[list[Log], int]:
        """The logs of all blocks from `from_block` to the head, and the block to ask for next.

        If there is no such block yet, wait up to `wait` seconds for one.
        """
        read = self._local_logs if self._local_gas_limit else self._paged_logs
        deadline = time.monotonic() + wait
        while True:
            logs, next_block = await read(address, from_block, max(0, deadline - time.monotonic()))
            if next_block > from_block or time.monotonic() >= deadline:
                return logs, next_block

    async def _local_logs(self, address: str, start: int, wait: float) -> tuple[list[Log], int]:
        logs: list[Log] = []
        wait_ms = math.ceil(1000 * min(wait, LONGEST_POLL))
        while True:
            page, following, head = await self._ask(_page, "fairmesh_logs", address, start, wait_ms)
            logs += page
            if following > head or following <= start:
                return logs, following
            start, wait_ms = following, 0

    async def _paged_logs(self, address: str, start: int, wait: float) -> tuple[list[Log], int]:
        head = await self._ask(_number, "eth_blockNumber")
        if head < start:
            await asyncio.sleep(min(wait, POLL_INTERVAL))
        logs: list[Log] = []
        while start <= head:
            span = min(self._log_range, head - start + 1)
            query = {"address": address, "fromBlock": hex(start), "toBlock": hex(start + span - 1)}
            try:
                logs += await self._ask(_logs, "eth_getLogs", query)
            except ChainUnreachable:
                raise
            except ChainError:
                if span == 1:
                    self._log_range = WIDEST_LOG_RANGE  # the range was not the cause
                    raise
                self._log_range = span // 2
            else:
                start += span
        return logs, start

    async def _submit(self, account: LocalAccount, to: str | None, data: bytes, gas: int) -> _Outcome | None:
        """Returns the outcome if the chain tells it at once."""
        sender, deadline = account.address, time.monotonic() + MINING_TIMEOUT
        while True:
            # Other chains would queue a nonce that is too high for ever, so only ours gets a remembered one.
            remembered = self._nonces.pop(sender, None)
            nonce = remembered or await self._ask(_number, "eth_getTransactionCount", sender, "pending")
            terms = await self._terms(sender, gas)
            recipient = to_checksum_address(to) if to else b""
            signed = account.sign_transaction(
                {"chainId": self.chain_id, "nonce": nonce, "to": recipient, "data": data, **terms}
            )
            repeated = self._in_doubt.get((sender, to, data)) == _hex(signed.hash)
            self._in_doubt[sender, to, data] = _hex(signed.hash)
            try:
                return await self._broadcast(sender, nonce, _hex(signed.raw_transaction))
            except ChainUnreachable:
                raise
            except ChainError as refusal:
                if ALREADY_SENT.search(str(refusal)) or (repeated and NONCE_TAKEN.search(str(refusal))):
                    return None
                del self._in_doubt[sender, to, data]
                if TOO_MUCH_GAS.search(str(refusal)) and terms["gas"] > TRANSACTION_GAS_CAP:
                    gas = TRANSACTION_GAS_CAP
                elif not NONCE_TAKEN.search(str(refusal)) or time.monotonic() > deadline:
                    raise
                elif not remembered:
                    await asyncio.sleep(POLL_INTERVAL)  # an earlier process's transaction goes first

    async def _broadcast(self, sender: str, nonce: int, transaction: str) -> _Outcome | None:
        if self._local_gas_limit:
            outcome = await self._ask(_outcome, "eth_sendRawTransactionSync", transaction)
            self._nonces[sender] = nonce + 1
            return outcome
        async with self._turn():
            await self._ask(str, "eth_sendRawTransaction", transaction)
        return None

    async def _terms(self, sender: str, gas: int) -> dict[str, int]:
        if self._local_gas_limit:
            return {"gas": min(gas, self._local_gas_limit), "gasPrice": 0}
        gas_limit, base_fee = await self._ask(_limits, "eth_getBlockByNumber", "latest", False)
        gas, price = min(gas, gas_limit), max(base_fee, await self._ask(_number, "eth_gasPrice"))
        ceiling = price + base_fee  # room for the base fee to double
        if (
            ceiling
            and (balance := await self._ask(_number, "eth_getBalance", sender, "latest")) < gas * ceiling
        ):
            raise ChainError(
                f"fund the account {sender}: it has {balance} wei and needs {gas * ceiling} for gas"
            )
        if base_fee:
            return {"gas": gas, "maxFeePerGas": ceiling, "maxPriorityFeePerGas": price - base_fee}
        return {"gas": gas, "gasPrice": price}

    async def _has_arrived(self, transaction: str) -> bool:
        return await self._ask(bool, "eth_getTransactionByHash", transaction)

    async def _await_receipt(self, transaction: str) -> _Outcome:
        deadline = time.monotonic() + MINING_TIMEOUT
        misses = 0
        while not (outcome := await self._ask(_outcome, "eth_getTransactionReceipt", transaction)):
            # A transaction can be out of sight for a moment, on its way from the pool to a block.
            misses = 0 if await self._has_arrived(transaction) else misses + 1
            if misses > 8 or time.monotonic() > deadline:
                raise ChainUnreachable(f"the chain at {self._name} has not mined transaction {transaction}")
            await asyncio.sleep(POLL_INTERVAL)
        return outcome

    async def _revert_data(self, sender: str, to: str | None, data: bytes, block: int) -> bytes:
        """Receipts carry no reason, so run the call again on the block in which it failed."""
        call = {"from": sender, "data": _hex(data), **({"to": to} if to else {})}
        try:
            await self._ask(_bytes, "eth_call", call, hex(block))
        except Reverted as error:
            return error.data
        except ChainUnreachable:
            raise
        except ChainError:
            pass  # the chain may have pruned that block's state
        return b""

    async def _client_version(self) -> str:
        try:
            return await self._ask(str, "web3_clientVersion")
        except ChainUnreachable:
            raise
        except ChainError:
            return ""  # operators may switch this method off

    async def _ask(self, parse: Callable[[Any], T], method: str, *params: object) -> T:
        if self._session.closed:
            raise ChainError(f"the connection to {self._name} has been closed")
        # No middleware: no formatter trips on long extraData, and no contract makes us fetch URLs.
        try:
            request = self._codec.encode_rpc_request(RPCEndpoint(method), params)
            async with self._session.post(self._url, data=request, allow_redirects=False) as response:
                reply: Any = self._codec.decode_rpc_response(await response.read())
            if reply.get("error"):
                raise self._refusal(reply["error"])
            return parse(reply["result"])
        except (ClientError, OSError) as error:
            cause = _one_line(getattr(error, "strerror", None) or type(error).__name__)
            raise ChainUnreachable(f"can't reach the chain at {self._name}: {cause}") from error
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ChainError(f"{self._name} doesn't answer {method} as an EVM chain does") from error

    def _refusal(self, error: dict[str, Any]) -> ChainError:
        message, data = _one_line(error["message"]), error.get("data")
        if error.get("code") == 3 or "revert" in message.lower():
            return Reverted(_bytes(data) if isinstance(data, str) and data.startswith("0x") else b"")
        return ChainError(f"the chain at {self._name} refused: {message}")

    async def _check_status(self, response: ClientResponse) -> None:
        if response.status >= 300:
            response.close()
            passing = response.status in (408, 429, 500, 502, 503, 504)
            raise (ChainUnreachable if passing else ChainError)(
                f"{self._name} answers HTTP {response.status} ({_one_line(response.reason)}), not JSON-RPC"
            )


def _host_wide_turn() -> AsyncFileLock:
    """Ganache can lose a transaction that arrives while it mines another, so senders take turns."""
    return AsyncFileLock(user_cache_path("fairmesh", ensure_exists=True) / "ganache.lock", poll_interval=0.02)


def _public_name(url: str) -> str:
    """Scheme, host and port only, since the rest of a URL often holds an access key."""
    try:
        parsed = URL(url)
        if parsed.scheme in ("http", "https") and parsed.host:
            return str(parsed.origin())
    except ValueError:
        pass
    raise ChainError("the chain's URL must look like http://HOST:PORT or https://HOST/PATH")


def _one_line(text: object) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:300])


def _hex(data: bytes) -> str:
    return "0x" + bytes(data).hex()


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))


def _number(text: str) -> int:
    return int(text, 16)


def _limits(block: dict[str, Any]) -> tuple[int, int]:
    return _number(block["gasLimit"]), _number(block.get("baseFeePerGas") or "0x0")


def _outcome(receipt: dict[str, Any] | None) -> _Outcome | None:
    if receipt is None:
        return None
    contract = to_checksum_address(receipt["contractAddress"]) if receipt.get("contractAddress") else None
    return Receipt(_number(receipt["blockNumber"]), contract), _number(receipt["status"]) == 1


def _logs(entries: list[dict[str, Any]]) -> list[Log]:
    return [
        Log(
            _number(entry["blockNumber"]),
            _bytes(entry["transactionHash"]),
            tuple(map(_bytes, entry["topics"])),
            _bytes(entry["data"]),
        )
        for entry in entries
    ]


def _page(page: dict[str, Any]) -> tuple[list[Log], int, int]:
    return _logs(page["logs"]), int(page["next"]), int(page["head"])
