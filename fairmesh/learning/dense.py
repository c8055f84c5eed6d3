"""A stack of dense ReLU layers and its backpropagation, written out.

For models as small as the built-in ones, autograd's bookkeeping takes longer than the arithmetic.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fairmesh.learning.network import Network


def is_dense(module: nn.Module) -> bool:
    """Whether a built-in model is an mlp or a linear one."""
    return isinstance(next(module.children()), nn.Flatten)


def dense_forward(network: Network, values: Tensor) -> Callable[[Tensor], Tensor]:
    """What the module would compute with these values, without copying them into it."""
    *hidden, last = _layers(network, network.unflatten(values.to(network.device)))

    def forward(inputs: Tensor) -> Tensor:
        seen = inputs.flatten(1).float()
        for weight, bias in hidden:
            seen = nn.functional.linear(seen, weight, bias).relu_()
        return nn.functional.linear(seen, *last)

    return forward


def _layers(network: Network, tensors: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    names = [name for name, layer in network.module.named_children() if isinstance(layer, nn.Linear)]
    return [(tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names]


class DenseGradient:
    """Does what `Network.backpropagate` does, for the default losses."""

    def __init__(self, network: Network, gradients: dict[str, Tensor]) -> None:
        self._network = network
        self._layers, self._gradients = _layers(network, network.views), _layers(network, gradients)
        self._minus_one = torch.tensor([[-1.0]], device=network.device)

    def __call__(self, inputs: Tensor, targets: Tensor) -> None:
        rows = len(inputs)
        seen = [self._network.prepare(inputs).flatten(1).float()]
        for weight, bias in self._layers[:-1]:
            seen.append(nn.functional.linear(seen[-1], weight, bias).relu_())
        outputs = nn.functional.linear(seen[-1], *self._layers[-1])

        targets = targets.to(outputs.device).unsqueeze(1)
        if self._network.schema.classes:
            error = outputs.softmax(1).scatter_add_(1, targets, self._minus_one.expand(rows, 1)).div_(rows)
        else:
            error = outputs.sub_(targets).mul_(2 / rows)
        ones = error.new_ones(rows)
        for depth in reversed(range(len(seen))):
            weight_gradient, bias_gradient = self._gradients[depth]
            by_unit = error.t()
            torch.mm(by_unit, seen[depth], out=weight_gradient)
            torch.mv(by_unit, ones, out=bias_gradient)
            if depth:
                error = error.mm(self._layers[depth][0]).mul_(seen[depth].sign_())
