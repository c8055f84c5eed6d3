"""Lets a node's large stored tensors live in their files, so that the system can reclaim their memory."""

from pathlib import Path

from safetensors import safe_open
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fairmesh.errors import FairmeshError

SMALLEST_BYTES = 1 << 24


class Pager:
    """The tensors keep their identity and their values. Nobody may change them in place."""

    def __init__(self) -> None:
        self._mapped = WeakTensorKeyDictionary()
        self._stamps: dict[Path, tuple[int, int]] = {}

    def attach(self, path: Path, tensor: Tensor) -> None:
        """`path` holds it as `values`, in safetensors. No other thread may use a tensor that is new here."""
        if tensor.nbytes < SMALLEST_BYTES:
            return
        self._stamps[path] = _stamp(path)
        if tensor not in self._mapped:
            with safe_open(path, "pt", backend="mmap") as file:
                tensor.data = file.get_tensor("values")
            self._mapped[tensor] = path

    def check(self) -> None:
        """A change to a file shows through to its tensors, so nothing made from them since can be kept."""
        self._stamps = {path: stamp for path, stamp in self._stamps.items() if path.exists()}
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FairmeshError(f"{path} was altered while the node was using it")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
