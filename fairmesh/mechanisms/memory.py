"""A mechanism's typed memory, to and from the named tensors that a node stores.

A memory is a dataclass. Its fields are tensors, whole numbers, other such dataclasses, dicts of any of these
by number or by name, or optional ones.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import quote, unquote

import torch
from torch import Tensor

Kind = TypeVar("Kind")

_fields_of: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def flatten(memory: object) -> dict[str, Tensor]:
    return {"/".join(path): tensor for path, tensor in _leaves(memory, ())}


def restore(kind: type[Kind], stored: Mapping[str, Tensor]) -> Kind:
    """New containers around the stored tensors. Whatever is missing gets its default."""
    restored: Kind = _build(kind, stored)
    return restored


def is_unchanged(stored: Mapping[str, Tensor], flat: Mapping[str, Tensor]) -> bool:
    """Tensors never change in place, so only single numbers need comparing."""
    return stored.keys() == flat.keys() and all(
        tensor is stored[name] or (tensor.ndim == 0 and tensor.equal(stored[name]))
        for name, tensor in flat.items()
    )


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    if is_dataclass(value):
        value = {name: getattr(value, name) for name in _fields_of(type(value))}
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves(part, (*path, quote(str(name), safe="")))
    elif value is not None:
        yield path, torch.as_tensor(value)


def _build(kind: Any, stored: Mapping[str, Tensor]) -> Any:
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]
    if kind in (Tensor, int):
        return stored[""] if kind is Tensor else int(stored[""])
    parts: dict[str, dict[str, Tensor]] = {}
    for path, tensor in stored.items():
        name, _, rest = path.partition("/")
        parts.setdefault(unquote(name), {})[rest] = tensor
    if get_origin(kind) is dict:
        key, value = get_args(kind)
        return {key(name): _build(value, part) for name, part in parts.items()}
    return kind(**{name: _build(_fields_of(kind)[name], part) for name, part in parts.items()})
