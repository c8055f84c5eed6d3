"""A node's memory on disk.

    state/manifest.json     the facts, and the name of each large value
    state/<sha256>          one large value each

New values are written first and the manifest is then replaced in one step, so a crash or a full disk
leaves the last good state. Hashes cover every byte.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from fairmesh.errors import FairmeshError
from fairmesh.files import write_atomically
from fairmesh.learning.learner import Weights
from fairmesh.node.manifest import MANIFEST, Manifest, read_manifest, read_value
from fairmesh.node.memory import Memory
from fairmesh.node.paging import Pager

_READERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("standalone", "model", "personal", "trained"), Weights.from_bytes),
    "mechanism": safetensors.torch.load,
}
_VALUES = [field.name for field in fields(Memory) if field.name != "facts"]


class Store:
    def __init__(self, folder: Path, owner: str, pager: Pager | None = None) -> None:
        """`owner` names the ledger and the account, so that state can't be carried to another by mistake."""
        self._folder = folder
        self._owner = owner
        self._pager = pager
        self._written: dict[str, tuple[object, str]] = {}

    def load(self) -> Memory:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        manifest = read_manifest(self._folder, self._owner)
        if manifest is None:
            return Memory()
        values = {name: self._read(name, digest) for name, digest in manifest.values.items()}
        self._written = {name: (value, manifest.values[name]) for name, value in values.items()}
        return Memory(manifest.facts, **values)

    def save(self, memory: Memory) -> None:
        if self._pager:
            self._pager.check()
        written = {}
        for name in _VALUES:
            value = getattr(memory, name)
            if name in self._written and self._written[name][0] is value:
                written[name] = self._written[name]
            elif value:
                self.release_pages()
                written[name] = (value, self._write(value))
                self._page_out(*written[name])
        values = {name: digest for name, (_, digest) in written.items()}
        manifest = Manifest(owner=self._owner, facts=memory.facts, values=values)
        write_atomically(self._folder / MANIFEST, json.dumps(manifest.sealed()).encode(), private=True)
        self._written = written
        for path in self._folder.iterdir():
            if path.name != MANIFEST and path.name not in values.values():
                path.unlink()
        self.release_pages()

    def release_pages(self) -> None:
        if self._pager:
            self._pager.release()

    def _read(self, name: str, digest: str) -> Any:
        if name not in _VALUES:
            raise FairmeshError(f"{self._folder / MANIFEST} is damaged: it names the unknown value {name!r}")
        try:
            value = _READERS.get(name, bytes)(read_value(self._folder, digest))
        except SafetensorError as error:
            raise FairmeshError(f"{self._folder / digest} is damaged: {error}") from error
        self._page_out(value, digest)
        return value

    def _page_out(self, value: object, digest: str) -> None:
        tensors = {"values": value.values} if isinstance(value, Weights) else value
        if self._pager and isinstance(tensors, dict):
            self._pager.attach(self._folder / digest, tensors)

    def _write(self, value: bytes | Weights | dict[str, torch.Tensor]) -> str:
        """Returns the hash. Tensors go straight to the file, since their bytes would be two more copies."""
        if isinstance(value, bytes):
            digest = hashlib.sha256(value).hexdigest()
            write_atomically(self._folder / digest, value, private=True)
            return digest
        if isinstance(value, Weights):
            hollow = replace(value, values=torch.empty(0)).to_bytes()
            value = safetensors.torch.load(hollow) | {"values": value.values.contiguous()}
        draft = self._folder / ".draft"
        try:
            safetensors.torch.save_file(_apart(value), draft)
            draft.chmod(0o600)
            with draft.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                os.fsync(file.fileno())
            draft.replace(self._folder / digest)
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except (OSError, SafetensorError) as error:
            cause = getattr(error, "strerror", error)
            raise FairmeshError(f"can't write to {self._folder}: {cause}") from error
        return digest


def _apart(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """safetensors refuses two names for the same memory."""
    holders = {tensor.untyped_storage().data_ptr(): name for name, tensor in tensors.items()}
    return {name: tensor if name in holders.values() else tensor.clone() for name, tensor in tensors.items()}
