from dataclasses import dataclass, field

import torch
from torch import Tensor

from fairmesh.mechanisms.memory import flatten, is_unchanged, restore


@dataclass
class Inner:
    count: int
    values: Tensor


@dataclass
class Outer:
    round: int = 7
    maybe: Tensor | None = None
    nested: Inner | None = None
    by_number: dict[int, Inner] = field(default_factory=dict)
    by_name: dict[str, Tensor] = field(default_factory=dict)


def full():
    names = {name: torch.tensor([len(name)]) for name in ("plain", "a/b", "a%2Fb", "ä b", "", "3")}
    return Outer(2**40, torch.ones(1), Inner(0, torch.zeros(1)), {-1: Inner(5, torch.tensor([2.0]))}, names)


def test_every_kind_of_field_comes_back_whatever_its_keys():
    assert restore(Outer, flatten(full())) == full()
    assert type(restore(Outer, flatten(full())).round) is int


def test_what_was_never_stored_gets_its_default_and_what_is_cleared_is_dropped():
    assert restore(Outer, {}) == Outer()
    assert list(flatten(Outer())) == ["round"]


def test_a_restored_memory_shares_tensors_with_the_stored_one_but_no_container():
    stored = flatten(full())
    first, second = restore(Outer, stored), restore(Outer, stored)
    first.by_name.clear()
    first.by_number[-1].count = 6
    assert second == full()
    assert first.maybe is stored["maybe"]


def test_only_a_change_counts_as_one():
    stored = flatten(full())
    assert is_unchanged(stored, flatten(restore(Outer, stored)))
    for name, value in {"round": 1, "maybe": torch.zeros(1), "nested": None, "by_name": {}}.items():
        memory = restore(Outer, stored)
        setattr(memory, name, value)
        assert not is_unchanged(stored, flatten(memory))
