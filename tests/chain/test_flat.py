import pytest
from eth_abi import abi
from eth_utils import to_checksum_address
from hypothesis import given, settings
from hypothesis import strategies as st

from fairmesh.chain import flat

VALUES = {
    "address": st.binary(min_size=20, max_size=20).map(to_checksum_address),
    "bool": st.booleans(),
    "bytes": st.binary(max_size=70),
    "bytes4": st.binary(min_size=4, max_size=4),
    "bytes32": st.binary(min_size=32, max_size=32),
    "uint16": st.integers(0, 2**16 - 1),
    "uint256": st.integers(0, 2**256 - 1),
}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(sorted(VALUES)), max_size=6), st.data())
def test_it_reads_what_eth_abi_writes(types, draws):
    values = [draws.draw(VALUES[kind]) for kind in types]
    assert flat.decode(types, abi.encode(types, values)) == values


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("uint16", []),
        ("uint16", [2**16]),
        ("bool", [2]),
        ("address", [2**160]),
        ("bytes", [2**255]),
        ("bytes", [32, 33, 0]),
    ],
)
def test_short_data_and_oversized_values_are_refused(kind, words):
    with pytest.raises(ValueError, match=r"cut short|doesn't fit"):
        flat.decode([kind], b"".join(word.to_bytes(32) for word in words))
