"""A recipe's module, whose trainable parameters come and go as one flat float32 vector."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from fairmesh.errors import FairmeshError
from fairmesh.learning.recipe import Recipe, explained
from fairmesh.learning.schema import Schema
from fairmesh.learning.weights import TensorSpec, Weights, detached

# Dropout draws from torch's one global generator, so all networks of a process take turns.
_TURN = threading.RLock()


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index.isdecimal() or name == kind)):
        raise FairmeshError(f"a device is auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise FairmeshError(f"torch finds no device {name} on this machine")
    return torch.device(name)


class Network:
    """Not safe to share on its own: use it inside `session`."""

    def __init__(self, schema: Schema, recipe: Recipe, seed: int, device: str, threads: int) -> None:
        self.schema = schema
        self.device = pick_device(device)
        self._threads = threads
        self._loss = recipe.loss or (functional.cross_entropy if schema.classes else functional.mse_loss)
        with self.session(seed, "can't build the model"):
            self.module = recipe.model(schema)
            if not isinstance(self.module, nn.Module):
                found = type(self.module).__name__
                raise FairmeshError(f"the model function returned {found}, not a torch.nn.Module")
            self.module.to(self.device)
            self._adopt_parameters()
        self.batch_norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        scale = torch.tensor(schema.pixel_scale or 1.0, device=self.device).view(-1, 1, 1)
        self._pixel_gain = 1 / (255 * scale)
        self._pixel_shift = torch.tensor(schema.pixel_mean or 0.0, device=self.device).view(-1, 1, 1) / scale

    def _adopt_parameters(self) -> None:
        # A tied parameter goes by its first name in sorted order, whichever was registered first.
        named = dict(self.module.named_parameters(remove_duplicate=False))
        first = {id(named[name]): name for name in sorted(named, reverse=True)}
        self.parameters: dict[str, Tensor] = {
            name: named[name] for name in sorted(first.values()) if named[name].requires_grad
        }
        if not self.parameters:
            raise FairmeshError("the model has no trainable parameters")
        self.tensors = tuple(TensorSpec(name, tuple(part.shape)) for name, part in self.parameters.items())
        self.sizes = tuple(part.numel() for part in self.parameters.values())
        self._dtype = next(part.dtype for part in named.values() if part.is_floating_point())
        # What an optimiser steps: a float32 parameter itself, or a float32 copy that gathers its updates.
        self.masters = [
            part if part.dtype == torch.float32 else part.detach().float()
            for part in self.parameters.values()
        ]
        self._pairs = list(zip(self.parameters.values(), self.masters, strict=True))

    @contextmanager
    def session(self, seed: int, failure: str) -> Iterator[None]:
        """Shut out all that could change a result's bits: other callers, the generators, the thread count."""
        gpus = [self.device] if self.device.type == "cuda" else []
        # The CPU's generator reads only a seed's lowest 32 bits.
        seed = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])
        with _TURN, torch.random.fork_rng(gpus), torch.inference_mode(False), explained(failure):
            torch.default_generator.manual_seed(seed)
            if gpus:
                with torch.cuda.device(self.device):
                    torch.cuda.manual_seed(seed)
            threads = torch.get_num_threads()
            torch.set_num_threads(self._threads)
            try:
                yield
            finally:
                torch.set_num_threads(threads)

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """A part for each of `masters`."""
        parts = flat.detach().to(self.device).split(self.sizes)
        return [part.view(spec.shape) for part, spec in zip(parts, self.tensors, strict=True)]

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        buffers = dict(self.module.named_buffers())
        if weights.values.shape != (sum(self.sizes),) or _shapes(weights.buffers) != _shapes(buffers):
            raise FairmeshError("these weights belong to another model")
        for master, part in zip(self.masters, self.unflatten(weights.values), strict=True):
            master.copy_(part)
        for name, buffer in buffers.items():
            buffer.copy_(weights.buffers[name])
        self.refresh()

    def refresh(self) -> None:
        """Bring the parameters that aren't float32 up to date with their masters."""
        for parameter, master in self._pairs:
            if parameter is not master:
                parameter.detach().copy_(master)

    def snapshot(self) -> Weights:
        buffers = {name: detached(buffer) for name, buffer in self.module.named_buffers()}
        return Weights(torch.cat([master.detach().flatten() for master in self.masters]).cpu(), buffers)

    def digest(self) -> str:
        digest = hashlib.sha256(repr(list(self.parameters)).encode())
        for name, tensor in sorted(self.module.state_dict().items()):
            digest.update(repr((name, tuple(tensor.shape), tensor.dtype)).encode())
            digest.update(detached(tensor).flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def prepare(self, inputs: Tensor) -> Tensor:
        """A batch as the module takes it. Whole numbers that aren't pixels, such as tokens, stay whole."""
        inputs = inputs.to(self.device)
        if self.schema.kind == "image" and inputs.dtype == torch.uint8:
            inputs = inputs.float().mul_(self._pixel_gain).sub_(self._pixel_shift)
        return inputs.to(self._dtype) if inputs.is_floating_point() else inputs

    def check(self, outputs: object, rows: int) -> Tensor:
        wanted = (rows, self.schema.outputs)
        if not isinstance(outputs, Tensor):
            raise FairmeshError(f"the model returns {type(outputs).__name__}; it must return a tensor")
        if outputs.shape != wanted and (self.schema.classes or outputs.shape != (rows,)):
            raise FairmeshError(
                f"the model returns shape {tuple(outputs.shape)} for {rows} rows; the task needs {wanted}"
            )
        return outputs.float() if outputs.dim() == 2 else outputs.float()[:, None]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = self._loss(outputs if self.schema.classes else outputs[:, 0], targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise FairmeshError("the recipe's loss must return one tensor value, the mean over a batch")
        return loss.sum() if loss.dim() else loss

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> Tensor:
        self.module.eval()
        result = torch.empty(len(inputs), self.schema.outputs)
        # Wide batches suit small models; a large one's activations would fill the memory.
        small = sum(part.numel() for part in self.module.parameters()) < 1_000_000
        size = 256 if small else 32
        for start in range(0, len(inputs), size):
            batch = inputs[start : start + size].clone()
            result[start : start + size] = self.check(self.module(self.prepare(batch)), len(batch))
        return result

    @torch.no_grad()
    def measure_statistics(self, batches: Iterable[Tensor]) -> None:
        """Set each BatchNorm's statistics to their mean over `batches`, unless the model freezes them."""
        self.module.train()
        momenta = {layer: layer.momentum for layer in self.batch_norms if layer.training}
        self.module.eval()
        try:
            for done, batch in enumerate(batches):
                for layer in momenta:
                    layer.train().momentum = 1 / (done + 1)
                self.module(self.prepare(batch))
        finally:
            for layer, momentum in momenta.items():
                layer.momentum = momentum

    def forward(self, inputs: Tensor) -> Tensor:
        """A training batch's outputs."""
        # One row has no batch statistics, so it is normalised by the running ones.
        resting = [layer for layer in self.batch_norms if layer.training] if len(inputs) == 1 else []
        for layer in resting:
            layer.eval()
        outputs = self.check(self.module(self.prepare(inputs)), len(inputs))
        for layer in resting:
            layer.train()
        return outputs

    def backward(self, loss: Tensor) -> None:
        """Give every master a dense float32 gradient, so that any optimiser can step any model."""
        self.clear_gradients()
        loss.backward()
        for parameter, master in self._pairs:
            found = parameter.grad
            if found is None:
                master.grad = torch.zeros_like(master)
            elif found.is_sparse or parameter is not master:
                master.grad = found.to_dense().float()

    def clear_gradients(self) -> None:
        for parameter, master in self._pairs:
            parameter.grad = master.grad = None


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
