import json
import subprocess
import sys

import pytest
from eth_account import Account
from eth_keys.constants import SECPK1_N

from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.hashing import tagged_hash
from fairmesh.crypto.identity import Identity, is_locked, read_address
from fairmesh.signatures import signer_of

DIGEST = tagged_hash("test", b"message")


@pytest.fixture
def me(identities):
    return identities[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "identity.json"


def test_eip_155_example(me):
    signer = Identity(b"\x46" * 32, me.rsa_private)
    digest = bytes.fromhex("daf5a779ae972f972197303d7b574746c7ef83eadac0f2791ad23db92e4c8e53")
    r = 18515461264373351373200002665853028612451056578545711640558177340181847433846
    s = 46948507304638947509940763649030358759909902576025900602547168820602576006531
    signature = r.to_bytes(32) + s.to_bytes(32) + b"\x1b"
    assert signer.sign(digest) == signature
    assert signer_of(digest, signature) == signer.address == "0x9d8A62f656a8d1615C1294fd71e9CFb3E4855A4F"


def test_signatures_are_those_of_the_account(me):
    assert me.sign(DIGEST) == Account.unsafe_sign_hash(DIGEST, me.account.key).signature
    assert signer_of(DIGEST, me.sign(DIGEST)) == me.address != signer_of(bytes(32), me.sign(DIGEST))


def test_malformed_signatures_are_refused(me):
    good = me.sign(DIGEST)
    high_s = good[:32] + (SECPK1_N - int.from_bytes(good[32:64])).to_bytes(32) + bytes([55 - good[64]])
    for bad in (
        b"",
        good[:64],
        good + b"0",
        good[:64] + b"\0",
        high_s,
        bytes(32) + good[32:],
        b"\xff" * 32 + good[32:],
    ):
        assert signer_of(DIGEST, bad) is None


def test_hashes_keep_purposes_and_parts_apart():
    assert len({tagged_hash("a", b"bc"), tagged_hash("a", b"b", b"c"), tagged_hash("b", b"bc")}) == 3


def test_an_unlocked_file_is_owner_only_and_loads(me, path):
    me.save(path, None)
    loaded = Identity.load(path, None)
    assert (loaded.address, loaded.rsa_public) == (read_address(path), me.rsa_public)
    assert loaded.sign(DIGEST) == me.sign(DIGEST)
    assert path.stat().st_mode & 0o777 == 0o600
    assert not is_locked(path)


def test_a_passphrase_locks_both_keys(me, path):
    me.save(path, "caf\u00e9")
    assert is_locked(path)
    assert read_address(path) == me.address
    assert me.account.key.hex() not in path.read_text()
    assert f"{me.rsa_private.private_numbers().p:x}" not in path.read_text()
    assert Identity.load(path, "cafe\u0301").rsa_public == me.rsa_public
    with pytest.raises(CryptoError, match="wrong passphrase"):
        Identity.load(path, "cafe")
    with pytest.raises(CryptoError, match="needs its passphrase"):
        Identity.load(path, None)
    with pytest.raises(CryptoError, match="empty passphrase"):
        me.save(path, "")


def test_damage_is_named(me, path):
    with pytest.raises(CryptoError, match="can't read"):
        Identity.load(path, None)
    me.save(path, None)
    good = json.loads(path.read_text())
    changes = [
        {"keys": good["keys"][::-1]},
        {"keys": 5},
        {"address": "0x" + "0" * 40},
        {"salt": "00"},
        {"x": 1},
    ]
    for text in [
        "",
        "[]",
        "{}",
        "[" * 50_000,
        path.read_text()[:-9],
        *(json.dumps(good | c) for c in changes),
    ]:
        path.write_text(text)
        with pytest.raises(CryptoError, match="damaged"):
            Identity.load(path, None)
    path.write_text(json.dumps(good | {"version": 2}))
    with pytest.raises(CryptoError, match="unknown version 2"):
        read_address(path)


def test_identities_and_onions_need_no_torch():
    probe = "import sys, fairmesh.crypto.onion; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
