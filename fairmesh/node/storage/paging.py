"""Lets a node's large stored tensors live in their files, so that only those in use take memory."""

import json
import mmap
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fairmesh.errors import FairmeshError

SMALLEST_BYTES = 1 << 24
_LENGTH_BYTES = 8  # of a safetensors file's header


class Pager:
    """The tensors keep their identity and their values. Nobody may change them in place."""

    def __init__(self) -> None:
        self._mappings = WeakTensorKeyDictionary()
        self._stamps: dict[Path, tuple[int, int]] = {}

    def attach(self, path: Path, tensor: Tensor) -> None:
        """`path` holds it as `values`, in safetensors. No other thread may use a tensor that is new here."""
        if tensor.nbytes < SMALLEST_BYTES:
            return
        self._stamps[path] = _stamp(path)
        if tensor not in self._mappings:
            with path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            body = _LENGTH_BYTES + int.from_bytes(mapping[:_LENGTH_BYTES], "little")
            start = body + json.loads(mapping[_LENGTH_BYTES:body])["values"]["data_offsets"][0]
            flat = torch.frombuffer(mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start)
            tensor.data = flat.view(tensor.shape)
            self._mappings[tensor] = mapping

    def check(self) -> None:
        """A change to a file shows through to its tensors, so nothing made from them since can be kept."""
        self._stamps = {path: stamp for path, stamp in self._stamps.items() if path.exists()}
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FairmeshError(f"{path} was altered while the node was using it")

    def release(self) -> None:
        """Safe at any time: pages come back from the file when they are next read."""
        for mapping in list(self._mappings.values()):
            mapping.madvise(mmap.MADV_DONTNEED)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
