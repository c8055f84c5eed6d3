"""A model's state, apart from any module."""

from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from fairmesh.errors import FairmeshError

_VERSION = 1
_BUFFER = "buffer:"


class TensorSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Weights:
    """`values` holds the trainable parameters as one float32 vector: sorted by name, tied ones once.

    `buffers`, such as BatchNorm's statistics, stay with their member and keep their dtype and shape.
    """

    values: Tensor
    buffers: dict[str, Tensor]

    def to_tensors(self) -> dict[str, Tensor]:
        buffers = {_BUFFER + name: detached(buffer) for name, buffer in self.buffers.items()}
        return {"version": torch.tensor(_VERSION), "values": self.values.contiguous(), **buffers}

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.to_tensors())

    @classmethod
    def from_bytes(cls, content: bytes) -> "Weights":
        try:
            tensors = safetensors.torch.load(content)
            version, values = int(tensors.pop("version")), tensors.pop("values")
        except (SafetensorError, KeyError, ValueError) as error:
            raise FairmeshError(f"the stored weights are damaged: {error}") from error
        if version != _VERSION:
            raise FairmeshError(f"the stored weights have version {version}; this fairmesh reads {_VERSION}")
        return cls(values, {name.removeprefix(_BUFFER): buffer for name, buffer in tensors.items()})


def detached(tensor: Tensor) -> Tensor:
    """A contiguous copy on the CPU that shares memory with nothing."""
    return tensor.detach().to("cpu", copy=True).contiguous()
