"""A member's long-lived keys: an Ethereum account that signs, and an RSA key that receives onions."""

import json
import os
import unicodedata
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import coincurve
from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fairmesh import signatures
from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.hashing import tagged_hash
from fairmesh.files import write_atomically

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

RSA_BITS = 3072
_RSA_EXPONENT = 65537
_FILE_VERSION = 1
_FILE_LIMIT = 1 << 16
_NONCE = bytes(12)  # each save draws a new salt, so no key is used twice


class Identity:
    def __init__(self, account_key: bytes, rsa_private: rsa.RSAPrivateKey) -> None:
        from eth_account import Account  # slow to import, and `new_rsa_key` does without

        self.account: LocalAccount = Account.from_key(account_key)
        self.address: str = self.account.address
        self.rsa_private = rsa_private
        self.rsa_public = rsa_private.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self._key = account_key

    @classmethod
    def generate(cls, rsa_key: bytes | None = None) -> Self:
        """`rsa_key` is an unused one from `new_rsa_key`."""
        return cls(coincurve.PrivateKey().secret, _from_der(rsa_key or new_rsa_key()))

    def sign(self, digest: bytes) -> bytes:
        """Return r | s | v as `ecrecover` takes them. The caller hashes under a label of its own."""
        return signatures.sign(self._key, digest)

    def save(self, path: Path, passphrase: str | None) -> None:
        keys = self._key + _to_der(self.rsa_private)
        salt = b""
        if passphrase == "":
            raise CryptoError("an empty passphrase would protect nothing")
        if passphrase is not None:
            salt = os.urandom(16)
            keys = _lock(passphrase, salt).encrypt(_NONCE, keys, self.address.encode())
        stored = _KeyFile(_FILE_VERSION, self.address, salt.hex(), keys.hex(), checksum="")
        stored = replace(stored, checksum=stored.compute_checksum())
        write_atomically(path, json.dumps(asdict(stored), indent=2).encode(), private=True)

    @classmethod
    def load(cls, path: Path, passphrase: str | None) -> Self:
        stored = _read(path)
        try:
            keys = bytes.fromhex(stored.keys)
            if stored.salt:
                if passphrase is None:
                    raise CryptoError(f"the identity {path} is locked and needs its passphrase")
                lock = _lock(passphrase, bytes.fromhex(stored.salt))
                keys = lock.decrypt(_NONCE, keys, stored.address.encode())
            return cls(keys[:32], _from_der(keys[32:]))
        except InvalidTag:
            raise CryptoError(f"wrong passphrase for the identity {path}") from None
        except ValueError:
            raise _damaged(path) from None


def new_rsa_key() -> bytes:
    return _to_der(rsa.generate_private_key(_RSA_EXPONENT, RSA_BITS))


def _to_der(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _from_der(der: bytes) -> rsa.RSAPrivateKey:
    # The key is new, or a checksum has ruled out damage. Testing its primes again would be slow.
    key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("not an RSA key")
    return key


def read_address(path: Path) -> str:
    return _read(path).address


def is_locked(path: Path) -> bool:
    return bool(_read(path).salt)


@lru_cache(maxsize=4096)
def load_rsa_public(der: bytes) -> rsa.RSAPublicKey:
    """Parse a member's registered key, and refuse any kind but the one that `Identity` makes."""
    try:
        key = serialization.load_der_public_key(der)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, rsa.RSAPublicKey) and key.key_size == RSA_BITS:
        numbers = key.public_numbers()
        if numbers.e == _RSA_EXPONENT and numbers.n % 2:
            return key
    raise CryptoError(f"the recipient's key is not RSA-{RSA_BITS} with exponent {_RSA_EXPONENT}")


@dataclass(frozen=True)
class _KeyFile:
    version: int
    address: str
    salt: str  # empty without a passphrase
    keys: str
    checksum: str  # tells damage from a wrong passphrase

    def compute_checksum(self) -> str:
        return tagged_hash("identity-file", *map(str.encode, (self.address, self.salt, self.keys))).hex()


def _read(path: Path) -> _KeyFile:
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_FILE_LIMIT))
        if fields["version"] != _FILE_VERSION:
            raise CryptoError(f"the identity {path} has the unknown version {fields['version']!r}")
        stored = _KeyFile(**fields)
        if stored.checksum != stored.compute_checksum():
            raise _damaged(path)
    except OSError as error:
        raise CryptoError(f"can't read the identity {path}: {error.strerror}") from error
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(path) from None
    return stored


def _damaged(path: Path) -> CryptoError:
    return CryptoError(f"{path} is damaged, or is not an identity file")


def _lock(passphrase: str, salt: bytes) -> AESGCM:
    # Keyboards differ in how they compose accents.
    typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return AESGCM(Scrypt(salt, length=32, n=1 << 17, r=8, p=1).derive(typed))
