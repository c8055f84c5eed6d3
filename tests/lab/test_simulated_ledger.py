import pytest

from fairmesh.errors import FairmeshError
from fairmesh.lab.simulated_ledger import SimulatedLedger
from fairmesh.protocol.ledger import calls
from tests.chain.play import account, terms


def test_a_call_that_claims_an_impossible_length_is_named_as_damage(tmp_path):
    chain = SimulatedLedger.journalled(tmp_path / "calls.jsonl", terms(3))
    call = calls.Summed.selector() + bytes(32) + (64).to_bytes(32) + (1 << 200).to_bytes(32)
    chain._append({"time": 0, "sender": account(0).address, "call": call.hex()})
    with pytest.raises(FairmeshError, match="altered at line 2"):
        SimulatedLedger.replay(tmp_path / "calls.jsonl")


def test_terms_that_fit_no_contract_are_named_as_damage(tmp_path):
    path = tmp_path / "calls.jsonl"
    SimulatedLedger.journalled(path, terms(3))
    path.write_text(path.read_text().replace('"task_hash": "', '"task_hash": "00'))
    with pytest.raises(FairmeshError, match="altered at line 1"):
        SimulatedLedger.replay(path)
