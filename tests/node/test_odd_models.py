"""Models and files that trip up federated learning, taken through a whole network."""

import hashlib
import json
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

from fairmesh.errors import FairmeshError
from fairmesh.node.storage.manifest import MANIFEST, Manifest
from fairmesh.node.storage.store import Store
from fairmesh.protocol.core.facts import Facts
from tests.networks import small_network


class Odd(nn.Module):
    def __init__(self, schema):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 2), nn.BatchNorm1d(2), nn.Linear(2, 10))
        self.layers[3].bias.requires_grad_(False)
        self.layers.to(torch.bfloat16)
        self.scalar = nn.Parameter(torch.tensor(1.0))
        self.large = self.tied = nn.Parameter(torch.full((3,), 20.0))
        self.register_buffer("code", torch.tensor(94))

    def forward(self, inputs):
        return self.layers(inputs.bfloat16())


def test_scalars_buffers_large_values_and_dtypes_come_through_the_sums_unchanged():
    model = "tests.node.test_odd_models:Odd"
    task = {"model": {"name": model}, "training": {"weight_decay": 0}}
    network = small_network(3, task=task, choices={"model": model})
    network.run()
    state = network.cores[0].state
    learner = state.site.learner
    before, after = learner.state_dict(learner.initial), learner.state_dict(state.checkpoint.model)
    assert {name: (t.dtype, t.shape) for name, t in after.items()} == {
        name: (t.dtype, t.shape) for name, t in before.items()
    }
    assert not torch.equal(after["layers.1.weight"], before["layers.1.weight"])
    assert torch.equal(after["layers.3.bias"], before["layers.3.bias"])
    assert (after["scalar"].item(), after["code"].item()) == (pytest.approx(1, abs=1e-6), 94)
    assert after["large"].tolist() == after["tied"].tolist() == pytest.approx([20] * 3, abs=1e-5)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["model", "mechanism"])
def test_a_pickle_in_place_of_weights_is_refused_and_never_run(tmp_path, name):
    content = pickle.dumps(Trap(tmp_path / "sprung"))
    digest = hashlib.sha256(content).hexdigest()
    (tmp_path / digest).write_bytes(content)
    manifest = Manifest(owner="me", facts=Facts(), values={name: digest})
    (tmp_path / MANIFEST).write_text(json.dumps(manifest.sealed()))
    with pytest.raises(FairmeshError, match="damaged"):
        Store(tmp_path, "me").load()
    assert not (tmp_path / "sprung").exists()
