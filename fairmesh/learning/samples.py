"""Labelled rows, ready for a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    """Rows along the first dimension.

    Images stay uint8, channels first, until a batch is drawn. Targets are int64 class indices or,
    for regression, float32 values standardised as the schema says.
    """

    inputs: Tensor
    targets: Tensor
    # What identifies each row, where `inputs` would change with the schema's scaling.
    keys: Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Tensor | slice) -> "Samples":
        return Samples(self.inputs[rows], self.targets[rows], None if self.keys is None else self.keys[rows])


def pool(parts: Sequence[Samples]) -> Samples:
    return Samples(torch.cat([part.inputs for part in parts]), torch.cat([part.targets for part in parts]))
