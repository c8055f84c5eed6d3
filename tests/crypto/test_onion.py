from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from fairmesh.crypto import onion
from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.onion import CHUNK_BYTES, Opener, seal, sealed_size

PAYLOAD = np.random.default_rng(0).bytes(2 * CHUNK_BYTES + 100)
CONTEXT = b"round 1"


@pytest.fixture(scope="module")
def sealer(identities):
    return lambda *parts: list(seal(parts, identities[0], identities[1].rsa_public, CONTEXT))


@pytest.fixture(scope="module")
def opener(identities):
    def open_onion(pieces, sender=0, recipient=1, context=CONTEXT, limit=1 << 20):
        opening = Opener(identities[recipient], identities[sender].address, context, limit)
        for piece in pieces:
            opening.feed(piece)
        return opening.finish()

    return open_onion


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    lengths=st.lists(st.sampled_from([0, 1, 99, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1]), max_size=3),
    step=st.sampled_from([473, 474, 65536, CHUNK_BYTES + 16, 1 << 30]),
)
def test_any_parts_and_any_pieces_round_trip(sealer, opener, lengths, step):
    parts = [PAYLOAD[length : 2 * length] for length in lengths]
    sealed = b"".join(sealer(*parts))
    assert len(sealed) == sealed_size(sum(lengths))
    pieces = (sealed[at : at + step] for at in range(0, len(sealed), step))
    assert opener(pieces, limit=sum(lengths)) == b"".join(parts)


def test_arrays_are_sealed_as_bytes_and_open_bytewise(sealer, opener):
    words = np.arange(12, dtype=np.uint32)
    sealed = b"".join(sealer(words[:0], words[:4], words[4:].reshape(2, 4)))
    assert opener(bytes([byte]) for byte in sealed) == words.tobytes()


def test_gcm_specification_case_14(sealer, opener, monkeypatch):
    """McGrew and Viega, The Galois/Counter Mode of Operation: a zero key, nonce and block."""
    monkeypatch.setattr(onion, "_cipher", lambda secret, digest: onion.AESGCM(bytes(32)))
    header, chunk = sealer(bytes(16))
    assert chunk.hex() == "cea7403d4d606b6e074ec5d3baf39d18" + "d0d1c8a799996bf0265b98b5d48ab919"
    assert opener([header, chunk]) == bytes(16)


def test_equal_plaintexts_never_look_alike(sealer):
    chunks = [chunk[:32] for _ in range(2) for chunk in sealer(bytes(2 * CHUNK_BYTES))[1:]]
    assert len({*chunks, bytes(32)}) == 5


def test_a_secret_serves_one_pair_for_an_hour_and_a_restarted_recipient_needs_no_other(
    identities, opener, monkeypatch
):
    def wrapped(sender, recipient, now):
        monkeypatch.setattr(onion, "time", SimpleNamespace(monotonic=lambda: now))
        pieces = list(seal([b"secret"], identities[sender], identities[recipient].rsa_public, CONTEXT))
        onion._unwrap_secret.cache_clear()
        assert opener(pieces, sender, recipient) == b"secret"
        return onion._HEADER.unpack(pieces[0])[2]

    assert wrapped(0, 1, 0) == wrapped(0, 1, 3599)
    assert len({wrapped(*case) for case in [(0, 1, 0), (0, 1, 3600), (0, 2, 0), (2, 1, 0)]}) == 4


def test_a_change_to_any_byte_is_refused(sealer, opener):
    sealed = b"".join(sealer(b"secret"))
    for at in range(len(sealed)):
        with pytest.raises(CryptoError):
            opener([sealed[:at], bytes([sealed[at] ^ 1]), sealed[at + 1 :]])


def test_cut_extended_reordered_and_spliced_onions_are_refused(sealer, opener):
    header, first, second, last = sealer(PAYLOAD)
    for cause, pieces in [
        ("cut short", []),
        ("cut short", [header]),
        ("cut short", [header, first, second]),
        ("cut short", [header, first, second, last[:-1]]),
        ("after its end", [header, first, second, last, b"0"]),
        ("changed", [header, second, first, last]),
        ("changed", [header, first, first, last]),
        ("changed", [header, *sealer(PAYLOAD)[1:]]),
        ("unknown version 2", [b"\x02" + header[1:]]),
    ]:
        with pytest.raises(CryptoError, match=cause):
            opener(pieces)


@pytest.mark.parametrize("other", [{"sender": 2}, {"recipient": 2}, {"context": b"round 2"}])
def test_a_replay_elsewhere_is_refused(sealer, opener, other):
    with pytest.raises(CryptoError, match="not signed by this sender"):
        opener(sealer(b"secret"), **other)


def test_a_third_party_cannot_sign_a_captured_onion_as_its_own(identities, sealer, opener):
    header, chunk = sealer(b"secret")
    assert opener([header, chunk]) == b"secret"  # so the recipient already knows the secret
    version, *fields, _ = onion._HEADER.unpack(header)
    label = onion._label(identities[2].address, identities[1].rsa_public)
    signature = identities[2].sign(onion._signed_digest(label, CONTEXT, *fields))
    resigned = onion._HEADER.pack(version, *fields, signature)
    with pytest.raises(CryptoError, match="not wrapped by this sender"):
        opener([resigned, chunk], sender=2)


def test_the_limit_is_checked_on_the_header_alone(sealer, opener):
    header, _ = sealer(b"secret")
    with pytest.raises(CryptoError, match="above the limit of 5"):
        opener([header], limit=5)
    with pytest.raises(CryptoError, match="above the limit"):
        opener([header[:1] + b"\xff" * 8 + header[9:]])


def test_a_refusal_is_final(identities, sealer):
    opening = Opener(identities[1], identities[0].address, CONTEXT, 100)
    with pytest.raises(CryptoError, match="after its end"):
        opening.feed(b"".join(sealer(b"secret")) + b"0")
    with pytest.raises(CryptoError, match="after its end"):
        opening.finish()


def test_only_rsa_3072_recipients_are_served(identities):
    modulus = identities[1].rsa_private.public_key().public_numbers().n
    keys = [
        rsa.generate_private_key(65537, 2048).public_key(),
        rsa.RSAPublicNumbers(3, modulus).public_key(),
        ed25519.Ed25519PrivateKey.generate().public_key(),
    ]
    for der in [b"", *(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo) for key in keys)]:
        with pytest.raises(CryptoError, match="not RSA-3072"):
            seal([b"secret"], identities[0], der, CONTEXT)
