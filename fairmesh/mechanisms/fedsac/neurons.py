"""The hidden neurons of a built-in model: what each is worth, and the sub-model that some of them make."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Learner, Weights
from fairmesh.learning.models import build_model
from fairmesh.learning.samples import Samples
from fairmesh.protocol.ledger.opinions import SCALE

MAX_NEURONS = 3000  # whose importances fit in one note on the ledger
IMPORTANCE = np.dtype("<u2")


class Neurons:
    """A convolution's channel counts as one neuron. They are numbered layer by layer, from the input."""

    def __init__(self, learner: Learner) -> None:
        if getattr(learner.recipe.model, "func", None) is not build_model:
            raise FairmeshError("fedsac can cut only the built-in mlp and cnn; use match for your own model")
        self._learner = learner
        self._layers = sorted({name.partition(".")[0] for name, _ in learner.tensors}, key=int)
        shapes = dict(learner.tensors)
        self.widths = [shapes[f"{layer}.bias"][0] for layer in self._layers[:-1]]
        self.count = sum(self.widths)
        if not 0 < self.count <= MAX_NEURONS:
            raise FairmeshError(
                f"fedsac shares out 1 to {MAX_NEURONS:,} hidden neurons, and this model has {self.count:,}"
            )

    def mask(self, kept: np.ndarray) -> Tensor:
        """The parameters whose neurons, at both ends, are all kept."""
        mask = np.ones(len(self._learner.initial.values), bool)
        parts = self._parts(mask)
        for (layer, following), own in zip(pairwise(self._layers), self._by_layer(kept), strict=True):
            parts[f"{layer}.bias"][:] = own
            parts[f"{layer}.weight"][~own] = False
            _by_source(parts[f"{following}.weight"], len(own))[:, ~own] = False
        return torch.from_numpy(mask)

    def importance(self, model: Weights, rows: Samples) -> np.ndarray:
        """The rise in loss when each neuron is silenced, as whole numbers in proportion within each layer."""
        intact, cut = self._learner.loss(model, rows), Weights(model.values.clone(), model.buffers)
        parts, layers = self._parts(cut.values.numpy()), []
        for following, width in zip(self._layers[1:], self.widths, strict=True):
            rises = np.zeros(width)
            for neuron, outgoing in enumerate(_by_source(parts[f"{following}.weight"], width).swapaxes(0, 1)):
                saved = outgoing.copy()
                outgoing[:] = 0
                rises[neuron] = self._learner.loss(cut, rows) - intact
                outgoing[:] = saved
            rises[~np.isfinite(rises) | (rises < 0)] = 0
            layers.append(rises / (rises.max() or 1) * np.iinfo(IMPORTANCE).max)
        return np.concatenate(layers).round().astype(IMPORTANCE)

    def keep(self, importance: np.ndarray, share: int) -> np.ndarray:
        """In each layer, the least important neurons that together hold `share` basis points of its worth."""
        kept = []
        for layer in self._by_layer(importance.astype(np.int64) + 1):
            order = layer.argsort(kind="stable")
            ahead = np.empty_like(layer)
            ahead[order] = layer[order].cumsum() - layer[order]
            kept.append(ahead * SCALE < max(1, share) * layer.sum())
        return np.concatenate(kept)

    def _by_layer(self, per_neuron: np.ndarray) -> list[np.ndarray]:
        return np.split(per_neuron, np.cumsum(self.widths)[:-1])

    def _parts(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        pieces = zip(self._learner.tensors, np.split(flat, np.cumsum(self._learner.sizes)[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}


def _by_source(weight: np.ndarray, sources: int) -> np.ndarray:
    """A view by target and source neuron. The last axis is a kernel, a flattened channel or one weight."""
    return weight.reshape(len(weight), sources, -1)
