import os
from dataclasses import replace

import psutil
import pytest
import torch

from fairmesh.errors import FairmeshError
from fairmesh.lab.simulator import Simulator
from fairmesh.learning.weights import Weights
from fairmesh.node.storage import paging
from fairmesh.node.storage.paging import Pager
from fairmesh.node.storage.store import Store
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.facts import Facts
from tests.networks import small_network

VALUES = paging.SMALLEST_BYTES // 4


def opened(folder):
    store = Store(folder, "me", Pager())
    return store, store.load()


def large_memory():
    values = torch.arange(float(VALUES))
    twice = -values
    return Checkpoint(model=Weights(values, {"count": torch.tensor(3)}), mechanism={"a": twice, "b": twice})


def mapped_bytes(folder, kind):
    maps = [entry for entry in psutil.Process().memory_maps() if entry.path.startswith(str(folder))]
    assert maps
    return sum(getattr(entry, kind) for entry in maps)


def test_a_saved_tensor_takes_no_memory_until_used_and_then_only_what_the_system_can_reclaim(tmp_path):
    (store, _), memory = opened(tmp_path), large_memory()
    store.save(memory)
    assert mapped_bytes(tmp_path, "rss") < paging.SMALLEST_BYTES // 2
    assert torch.equal(memory.model.values, torch.arange(float(VALUES)))
    assert mapped_bytes(tmp_path, "rss") >= paging.SMALLEST_BYTES
    assert mapped_bytes(tmp_path, "anonymous") == 0


def test_a_tensor_outlives_its_file_and_comes_back_after_a_restart(tmp_path):
    (store, _), memory = opened(tmp_path), large_memory()
    store.save(memory)
    store.save(replace(memory, trained=memory.model))
    store.save(Checkpoint(mechanism={"earlier": memory.model.values, "a": memory.mechanism["a"]}))
    assert torch.equal(memory.model.values, -memory.mechanism["b"])
    assert torch.equal(opened(tmp_path)[1].mechanism["earlier"], torch.arange(float(VALUES)))


def test_nothing_is_saved_after_a_file_in_use_was_altered(tmp_path):
    (store, _), memory = opened(tmp_path), large_memory()
    store.save(memory)
    path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    os.utime(path, (0, 0))
    with pytest.raises(FairmeshError, match=f"{path.name} was altered"):
        store.save(replace(memory, facts=Facts(offered=1)))
    assert opened(tmp_path)[1].facts.offered == 0


@pytest.mark.parametrize("mechanism", ["match", "bands", "fedavg", "fppdl", "fedsac"])
def test_paging_changes_no_model(tmp_path, monkeypatch, mechanism):
    monkeypatch.setattr(paging, "SMALLEST_BYTES", 1)
    monkeypatch.setattr("fairmesh.node.storage.store.LARGE_BYTES", 100)
    options = {"rounds": 3, "split": "pow", "choices": {"allow": "sum-per-buyer"}}
    plain, paged = (small_network(task={"mechanism": {"name": mechanism}}, **options) for _ in range(2))
    stores = [opened(tmp_path / str(member))[0] for member in range(len(paged.cores))]
    Simulator(paged.chain, paged.cores, lambda member, memory: stores[member].save(memory)).run()
    plain.run()
    for one, other in zip(plain.cores, paged.cores, strict=True):
        memory = other.state.checkpoint
        assert torch.equal(one.state.checkpoint.best.values, memory.best.values)
        # A view's base would stay in memory.
        assert memory.model.values._base is None and memory.best.values._base is None
