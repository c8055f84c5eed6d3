"""The one exchange between peers: a small signed request, answered with an onion sealed for that request.

Members ask for what they lack and know its size, so nobody can push data at a node.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import aiohttp
from pydantic import Field

from fairmesh.crypto.hashing import tagged_hash
from fairmesh.crypto.identity import Identity
from fairmesh.crypto.onion import Opener
from fairmesh.errors import FairmeshError
from fairmesh.node.net.endpoints import peer_origin
from fairmesh.protocol.core.messages import Fetch, Kind, Topic
from fairmesh.protocol.ledger.state import MAX_MEMBERS, Ledger, Status
from fairmesh.settings import Settings
from fairmesh.signatures import signer_of

ROUTE = "/peer/fetch"
HOLD_SECONDS = 5.0  # for which a request waits for its topic to become available
CLOCK_TOLERANCE = 300
REQUESTS_PER_WINDOW = 30_000  # from one member in CLOCK_TOLERANCE seconds
OPEN_REQUESTS = 16  # from one member at a time, held or being answered
_SILENT_SECONDS = HOLD_SECONDS + 30

_MemberId = Annotated[int, Field(ge=0, lt=MAX_MEMBERS)]


class FetchRequest(Settings):
    sender: _MemberId
    kind: Kind
    step: str = Field(pattern="^[0-9a-f]{64}$")
    owner: _MemberId
    time: int = Field(ge=0, lt=2**40)
    nonce: str = Field(pattern="^[0-9a-f]{32}$")
    signature: str = Field(pattern="^[0-9a-f]{130}$")

    @property
    def topic(self) -> Topic:
        return Topic(self.kind, bytes.fromhex(self.step), self.owner)

    def digest(self, domain: bytes, recipient: str) -> bytes:
        """What the sender signs, and the context of the onion that answers it."""
        fields = (recipient, self.sender, self.kind, self.step, self.owner, self.time, self.nonce)
        return tagged_hash("fetch", domain, *(str(field).encode() for field in fields))


class Rejected(FairmeshError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def time_limit(ledger: Ledger) -> float:
    """For a whole exchange, at either end. A peer that trickles bytes can't outlast the phase by much."""
    return ledger.time_limit + _SILENT_SECONDS


def sign_request(identity: Identity, ledger: Ledger, peer: int, topic: Topic) -> FetchRequest:
    request = FetchRequest(
        sender=ledger.ids[identity.address],
        kind=topic.kind,
        step=topic.step.hex(),
        owner=topic.owner,
        time=int(time.time()),
        nonce=os.urandom(16).hex(),
        signature="00" * 65,
    )
    signature = identity.sign(request.digest(ledger.domain, ledger.members[peer].address))
    return request.model_copy(update={"signature": signature.hex()})


class Gate:
    """Lets through each member's request once, and only so many at a time."""

    def __init__(self, ledger: Ledger, address: str) -> None:
        self._ledger = ledger
        self._address = address
        self._seen: dict[int, defaultdict[int, set[str]]] = {}  # nonces, by window of time and by member
        self._open: Counter[int] = Counter()

    @contextmanager
    def admitted(self, request: FetchRequest) -> Iterator[bytes]:
        """Gives the request's digest, or raises. The request is open while the block runs."""
        digest = self._check(request)
        self._open[request.sender] += 1
        try:
            yield digest
        finally:
            self._open[request.sender] -= 1

    def _check(self, request: FetchRequest) -> bytes:
        members, now = self._ledger.members, int(time.time())
        if request.sender not in self._ledger.having(Status.CANDIDATE, Status.TRUSTED):
            raise Rejected(403, "the sender is not a member")
        digest = request.digest(self._ledger.domain, self._address)
        if signer_of(digest, bytes.fromhex(request.signature)) != members[request.sender].address:
            raise Rejected(401, "the request is not signed by its sender for this node")
        if abs(request.time - now) > CLOCK_TOLERANCE:
            raise Rejected(401, f"the two clocks differ by more than {CLOCK_TOLERANCE} seconds")
        self._seen = {
            window: seen for window, seen in self._seen.items() if window >= now // CLOCK_TOLERANCE - 1
        }
        nonces = self._seen.setdefault(request.time // CLOCK_TOLERANCE, defaultdict(set))[request.sender]
        if request.nonce in nonces:
            raise Rejected(409, "the request is a replay")
        if len(nonces) >= REQUESTS_PER_WINDOW or self._open[request.sender] >= OPEN_REQUESTS:
            raise Rejected(429, "too many requests")
        nonces.add(request.nonce)
        return digest


class Fetcher:
    """Create it inside the event loop, and close it there."""

    def __init__(self, identity: Identity, ledger: Ledger, *, plain_allowed: bool) -> None:
        self._identity = identity
        self._ledger = ledger
        self._plain_allowed = plain_allowed
        self._pins: dict[bytes, aiohttp.Fingerprint] = {}  # connections are reused by pin object
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        )

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, action: Fetch) -> bytearray | None:
        """The payload, or None if the peer doesn't have it yet."""
        peer = self._ledger.members[action.peer]
        url = peer_origin(peer.url, plain_allowed=self._plain_allowed).with_path(ROUTE)
        request = sign_request(self._identity, self._ledger, action.peer, action.topic)
        opener = Opener(
            self._identity, peer.address, request.digest(self._ledger.domain, peer.address), action.size
        )
        try:
            async with self._session.post(
                url,
                data=request.model_dump_json(),
                headers={"Content-Type": "application/json"},
                ssl=self._pins.setdefault(peer.certificate, aiohttp.Fingerprint(peer.certificate)),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    time_limit(self._ledger), sock_connect=10, sock_read=_SILENT_SECONDS
                ),
            ) as response:
                if response.status == 204:
                    return None
                if response.status != 200:
                    raise FairmeshError(f"it answered {response.status} {await response.content.read(200)!r}")
                async for piece in response.content.iter_any():
                    opener.feed(piece)
        except aiohttp.ServerFingerprintMismatch as error:
            raise FairmeshError(
                "its TLS certificate is not the one that it signed into the ledger"
            ) from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise FairmeshError(f"no answer from {url.origin()} ({type(error).__name__})") from error
        return opener.finish()
