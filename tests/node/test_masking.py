import pytest
import torch

from fairmesh.crypto import cpu, gpu
from fairmesh.crypto.transfer import Transfer
from fairmesh.protocol.core import masking
from tests.networks import small_network


@pytest.mark.parametrize(
    ("mechanism", "updates_at_once", "expected"),
    # In an audit, each member masks once more by itself.
    [("match", 100, [4, 1, 1, 1, 1]), ("match", 3, [3, 1, 1, 1, 1, 1]), ("fppdl", 100, [3, 3, 3, 3])],
)
def test_simulated_members_share_a_gpus_launches(monkeypatch, mechanism, updates_at_once, expected):
    options = {"task": {"mechanism": {"name": mechanism}}, "choices": {"allow": "sum-per-buyer"}}
    apart, together, launches = small_network(rounds=1, **options), small_network(rounds=1, **options), []
    apart.run()

    def start_encrypting(values, *rest):
        launches.append(len(values))
        return list(map(Transfer, cpu.encrypt(values, *rest)))

    monkeypatch.setattr(gpu, "is_ready", lambda device: True)
    monkeypatch.setattr(gpu, "start_encrypting", start_encrypting)
    monkeypatch.setattr(gpu, "decrypt", cpu.decrypt)
    monkeypatch.setattr(masking, "_LAUNCH_BYTES", updates_at_once * 4 * apart.chain.ledger.terms.parameters)
    together.run()
    assert launches == expected
    for one, other in zip(apart.cores, together.cores, strict=True):
        assert torch.equal(one.state.checkpoint.model.values, other.state.checkpoint.model.values)
