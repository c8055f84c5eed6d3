"""Reads ABI tuples of words and byte strings.

Every node reads two for each member's every call, and eth_abi's general decoder is several times slower.
"""

from collections.abc import Sequence
from typing import Any

from eth_utils.address import to_checksum_address

_WORD = 32


def decode(types: Sequence[str], data: bytes) -> list[Any]:
    """Raises ValueError if `data` is too short, or a value doesn't fit its type."""
    return [_value(kind, data, _WORD * place) for place, kind in enumerate(types)]


def _value(kind: str, data: bytes, at: int) -> Any:
    word = _part(data, at, _WORD)
    if kind == "bytes":
        start = int.from_bytes(word)
        return _part(data, start + _WORD, int.from_bytes(_part(data, start, _WORD)))
    if kind.startswith("bytes"):
        return word[: int(kind.removeprefix("bytes"))]
    number = int.from_bytes(word)
    if number >> ({"bool": 1, "address": 160}.get(kind) or int(kind.removeprefix("uint"))):
        raise ValueError(f"a value doesn't fit {kind}")
    return to_checksum_address(word[12:]) if kind == "address" else bool(number) if kind == "bool" else number


def _part(data: bytes, start: int, length: int) -> bytes:
    if start + length > len(data):
        raise ValueError("the data is cut short")
    return data[start : start + length]
