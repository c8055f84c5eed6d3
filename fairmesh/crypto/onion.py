"""The onion's outer layers: AES-256-GCM under a fresh key, from a secret under the recipient's RSA key.

    version (1) | payload size (8) | wrapped secret (384) | salt (16) | signature (65) | chunk | chunk | ...

A secret serves one sender and recipient for up to an hour, so RSA runs once in that time. The signature
covers it and the salt, and only the two ends know the secret, so the GCM tags tell the recipient
that the content is the signer's. The OAEP label names the sender, so a third party can't put its own
signature on an onion that it captured. The size is signed and a chunk's nonce is its position, which
exposes any cut, addition or reordering.
"""

import os
import struct
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.hashing import tagged_hash
from fairmesh.crypto.identity import RSA_BITS, Identity, load_rsa_public
from fairmesh.signatures import SIGNATURE_BYTES, signer_of

if TYPE_CHECKING:
    from typing_extensions import Buffer

CHUNK_BYTES = 1 << 18
_VERSION = 1
_KEY_BYTES = 32
_SALT_BYTES = _TAG_BYTES = 16
_SECRET_SECONDS = 3600
_KEPT_SECRETS = 1024
_HEADER = struct.Struct(f">BQ{RSA_BITS // 8}s{_SALT_BYTES}s{SIGNATURE_BYTES}s")


def sealed_size(payload_bytes: int) -> int:
    return _HEADER.size + payload_bytes + _TAG_BYTES * -(-payload_bytes // CHUNK_BYTES)


def seal(
    payload: Sequence["Buffer"], sender: Identity, recipient_rsa: bytes, context: bytes
) -> Iterator[bytes]:
    """Seal the concatenated parts, which are read as the iterator advances. `context` is never sent."""
    parts = [memoryview(part).cast("B") for part in payload]
    size = sum(map(len, parts))
    label, salt = _label(sender.address, recipient_rsa), os.urandom(_SALT_BYTES)
    secret, wrapped = _wrap_secret(bytes(recipient_rsa), label, time.monotonic() // _SECRET_SECONDS)
    digest = _signed_digest(label, context, size, wrapped, salt)
    header, cipher = _HEADER.pack(_VERSION, size, wrapped, salt, sender.sign(digest)), _cipher(secret, digest)
    body = (cipher.encrypt(_nonce(index), chunk, None) for index, chunk in enumerate(_chunks(parts)))
    return chain([header], body)


class Opener:
    """Opens one onion as its bytes arrive. No plaintext is handed out until all of it has been checked."""

    def __init__(self, recipient: Identity, sender_address: str, context: bytes, limit: int) -> None:
        self._recipient = recipient
        self._sender = sender_address.lower()
        self._context = context
        self._limit = limit
        self._cipher: AESGCM | None = None
        self._payload = bytearray()
        self._opened = 0
        self._pending = bytearray()
        self._awaited = _HEADER.size  # of the next header or chunk; 0 at the end
        self._refusal: CryptoError | None = None

    def feed(self, piece: "Buffer") -> None:
        if self._refusal:
            raise self._refusal
        try:
            self._consume(memoryview(piece).cast("B"))
        except CryptoError as refusal:
            self._refusal = refusal
            raise

    def finish(self) -> bytearray:
        if self._refusal:
            raise self._refusal
        if self._awaited:
            raise CryptoError("the onion is cut short")
        return self._payload

    def _consume(self, rest: memoryview) -> None:
        while rest:
            if not self._awaited:
                raise CryptoError("the onion has bytes after its end")
            missing = self._awaited - len(self._pending)
            taken, rest = rest[:missing], rest[missing:]
            if len(taken) == self._awaited:
                self._open(taken)
            else:
                self._pending += taken
                if len(taken) == missing:
                    whole, self._pending = self._pending, bytearray()
                    self._open(memoryview(whole))

    def _open(self, unit: memoryview) -> None:
        if self._cipher is None:
            self._open_header(unit)
        else:
            end = self._opened + len(unit) - _TAG_BYTES
            target = memoryview(self._payload)[self._opened : end]
            try:
                self._cipher.decrypt_into(_nonce(self._opened // CHUNK_BYTES), unit, None, target)
            except InvalidTag:
                raise CryptoError("the onion was changed on its way") from None
            self._opened = end
        left = len(self._payload) - self._opened
        self._awaited = min(left, CHUNK_BYTES) + _TAG_BYTES if left else 0

    def _open_header(self, header: memoryview) -> None:
        version, size, wrapped, salt, signature = _HEADER.unpack(header)
        if version != _VERSION:
            raise CryptoError(f"the onion has the unknown version {version}")
        if size > self._limit:
            raise CryptoError(f"the onion holds {size} bytes, above the limit of {self._limit}")
        label = _label(self._sender, self._recipient.rsa_public)
        digest = _signed_digest(label, self._context, size, wrapped, salt)
        if (signer_of(digest, signature) or "").lower() != self._sender:
            raise CryptoError("the onion is not signed by this sender for this recipient and context")
        self._cipher = _cipher(_unwrap_secret(self._recipient, label, wrapped), digest)
        self._payload = bytearray(size)


@lru_cache(_KEPT_SECRETS)
def _wrap_secret(recipient_rsa: bytes, label: bytes, _period: float) -> tuple[bytes, bytes]:
    secret = os.urandom(_KEY_BYTES)
    return secret, load_rsa_public(recipient_rsa).encrypt(secret, _oaep(label))


@lru_cache(_KEPT_SECRETS)
def _unwrap_secret(recipient: Identity, label: bytes, wrapped: bytes) -> bytes:
    try:
        secret = recipient.rsa_private.decrypt(wrapped, _oaep(label))
    except ValueError:
        secret = b""
    if len(secret) != _KEY_BYTES:
        raise CryptoError("the onion's secret was not wrapped by this sender for this recipient")
    return secret


def _cipher(secret: bytes, digest: bytes) -> AESGCM:
    return AESGCM(HKDF(hashes.SHA256(), _KEY_BYTES, salt=None, info=digest).derive(secret))


def _chunks(parts: list[memoryview]) -> Iterator[bytes | memoryview]:
    """Cut the parts into chunks; only a chunk that spans two parts is copied."""
    held: list[memoryview] = []
    room = CHUNK_BYTES
    for part in parts:
        while len(part) >= room:
            yield b"".join([*held, part[:room]]) if held else part[:room]
            part, held, room = part[room:], [], CHUNK_BYTES
        if part:
            held.append(part)
            room -= len(part)
    if held:
        yield b"".join(held) if len(held) > 1 else held[0]


def _label(sender: str, recipient_rsa: bytes) -> bytes:
    return tagged_hash("onion-key", sender.lower().encode(), recipient_rsa)


def _signed_digest(label: bytes, context: bytes, size: int, wrapped: bytes, salt: bytes) -> bytes:
    return tagged_hash("onion-header", label, context, size.to_bytes(8, "big"), wrapped, salt)


def _oaep(label: bytes) -> padding.OAEP:
    return padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), label)


def _nonce(index: int) -> bytes:
    return index.to_bytes(12, "big")
