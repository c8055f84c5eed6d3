"""Local training and scoring, as pure functions of a model's weights."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

import torch
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from torch.optim import SGD, AdamW, Optimizer

from fairmesh.errors import FairmeshError
from fairmesh.learning import metrics
from fairmesh.learning.models import build_model
from fairmesh.learning.network import Network
from fairmesh.learning.private_training import PrivateGradients, epsilon_spent
from fairmesh.learning.recipe import Recipe
from fairmesh.learning.samples import Samples
from fairmesh.learning.schema import Schema
from fairmesh.learning.settings import PrivateTraining, TrainingSettings
from fairmesh.learning.weights import TensorSpec, Weights, detached

__all__ = ["Learner", "Objective", "TensorSpec", "Weights"]

_CALIBRATION_ROWS = 2048


@dataclass(frozen=True)
class Objective:
    """How one call's training departs from the task's."""

    anchor: Tensor | None = None  # adds pull / 2 times the squared distance from these values
    pull: float = 0.0
    frozen: Tensor | None = None  # true for the values that must not move
    # Replaces the recipe's loss. It gets a batch's outputs, its targets, and its row numbers.
    loss: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None


_PLAIN = Objective()


class Learner:
    """Keeps nothing from one call to the next, so one Learner can serve many members and threads.

    Equal arguments give equal bits on one kind of CPU with the same `threads`. Private training is the
    exception: its batches and noise come from the operating system.
    """

    def __init__(
        self,
        schema: Schema,
        recipe: Recipe,
        training: TrainingSettings,
        seed: int,
        device: str = "cpu",
        *,
        privacy: PrivateTraining | None = None,
        threads: int = 1,
    ) -> None:
        # Final, since a learner built from the same arguments in another process must train alike.
        self.schema: Final = schema
        self.recipe: Final = recipe
        self.training: Final = training
        self.privacy: Final = privacy
        self.metric = metrics.headline(schema, recipe)
        self._network = network = Network(schema, recipe, seed, device, threads)
        self.tensors = network.tensors
        self.sizes = network.sizes
        self.initial = network.snapshot()
        self.model_hash = network.digest()
        builtin = getattr(recipe.model, "func", None) is build_model
        self._private = PrivateGradients(network, privacy, training) if privacy else None
        if not builtin or recipe.loss or recipe.optimizer:
            self._rehearse()

    def train(
        self,
        weights: Weights,
        samples: Samples,
        *,
        progress: float,
        seed: int,
        epochs: int | None = None,
        balanced: bool = False,
        objective: Objective = _PLAIN,
        private: bool = True,
    ) -> Weights:
        """One round of local epochs. `progress`, from 0 up to 1, is how much of the run is over.

        Under `privacy` this spends one round, whatever the rows and `epochs`. Pass `private=False` only if
        nothing that depends on the result leaves the member.
        """
        source = self._private if private else None
        if source and objective.loss:
            raise FairmeshError("private training works with the task's own loss only")
        return self._train(weights, samples, progress, seed, balanced, source, objective, epochs)

    def train_alone(
        self, samples: Samples, *, rounds: int, seed: int, balanced: bool = False, private: bool = True
    ) -> Weights:
        """Train from the initial weights, with the budget and schedule of `rounds` shared rounds.

        Under `privacy` this spends `rounds` rounds. Pass `private=False` only if nothing that depends on
        the result, not even a label or a score, leaves the member.
        """
        weights = self.initial
        for done in range(rounds):
            source = self._private if private else None
            weights = self._train(weights, samples, done / rounds, seed * rounds + done, balanced, source)
        return self.calibrate(weights, samples)

    def calibrate(self, weights: Weights, samples: Samples) -> Weights:
        """Measure BatchNorm's statistics afresh; other models come back as they are.

        Running statistics describe the weights that training passed through, not those that a trade leaves.
        """
        network = self._network
        if not network.batch_norms or len(samples) < 2:
            return weights
        with network.session(0, "the model failed"):
            network.load(weights)
            rows = torch.randperm(len(samples))[:_CALIBRATION_ROWS]
            batches = rows.tensor_split(max(1, len(rows) // max(2, self.training.batch_size)))
            network.measure_statistics(samples.inputs[batch] for batch in batches)
            return network.snapshot()

    def epsilon_spent(self, rounds: int) -> float:
        """A bound on any `rounds` private calls of `train` together; infinite without `privacy`."""
        return epsilon_spent(self.privacy, rounds) if self.privacy else math.inf

    def outputs(self, weights: Weights, inputs: Tensor) -> Tensor:
        """A row of logits for each input or, for regression, one standardised value."""
        network = self._network
        with network.session(0, "the model failed"):
            network.load(weights)
            return network.outputs(inputs)

    def loss(self, weights: Weights, samples: Samples) -> float:
        """The mean loss; infinite for a model that has diverged."""
        if not len(samples):
            raise FairmeshError("there are no rows to measure the loss on")
        outputs = self.outputs(weights, samples.inputs).to(self._network.device)
        with self._network.session(0, "the recipe's loss failed"):
            loss = float(self._network.loss(outputs, samples.targets.to(outputs.device)))
        return math.inf if math.isnan(loss) else loss

    def evaluate(self, weights: Weights, samples: Samples) -> dict[str, float]:
        """Scores by name. Even `metric` is left out where it is undefined, as AUC is on one class."""
        return metrics.score(self.schema, self.recipe, self.outputs(weights, samples.inputs), samples.targets)

    def state_dict(self, weights: Weights) -> dict[str, Tensor]:
        """All that the module's `load_state_dict` needs, frozen and tied parameters included."""
        with self._network.session(0, "can't read the model's state"):
            self._network.load(weights)
            return {name: detached(tensor) for name, tensor in self._network.module.state_dict().items()}

    def _train(
        self,
        weights: Weights,
        samples: Samples,
        progress: float,
        seed: int,
        balanced: bool,
        private: PrivateGradients | None,
        objective: Objective = _PLAIN,
        epochs: int | None = None,
    ) -> Weights:
        if not len(samples):
            raise FairmeshError("there are no rows to train on")
        network, settings = self._network, self.training
        epochs = settings.epochs if epochs is None else epochs
        if epochs < 1:
            raise FairmeshError(f"training takes at least one epoch, not {epochs}")
        balance = (1.0 if balanced else settings.class_balance) if self.schema.classes else 0.0
        with network.session(seed, "training failed"):
            network.load(weights)
            network.module.train()
            rate = settings.learning_rate * (1 - settings.decay * progress)
            optimizer, constrain = self._optimizer(rate), _constraint(network, rate, objective)
            batches = (
                private.gradients(samples, balance, epochs)
                if private
                else self._gradients(samples, balance, epochs, objective)
            )
            for _ in batches:
                optimizer.step()
                constrain()
                network.refresh()
            network.clear_gradients()
            trained = network.snapshot()
            return Weights(trained.values, dict(weights.buffers)) if private else trained

    def _gradients(
        self, samples: Samples, balance: float, epochs: int, objective: Objective
    ) -> Iterator[None]:
        """Set each batch's gradient in turn, pausing after each."""
        network, longest = self._network, self.training.max_gradient_norm
        # Batches of even size: a short last one would pull as hard as a full one, on less evidence.
        batches = math.ceil(len(samples) / self.training.batch_size)
        for _ in range(epochs):
            for rows in draw_epoch(samples.targets, balance).tensor_split(batches):
                outputs = network.forward(samples.inputs.index_select(0, rows))
                targets = samples.targets.index_select(0, rows).to(network.device)
                network.backward(
                    objective.loss(outputs, targets, rows)
                    if objective.loss
                    else network.loss(outputs, targets)
                )
                if longest:
                    norm = get_total_norm([part.grad for part in network.masters if part.grad is not None])
                    if norm.item() > longest:  # seldom, so this is quicker than `clip_grad_norm_`
                        clip_grads_with_norm_(network.masters, longest, norm)
                yield

    def _optimizer(self, rate: float) -> Optimizer:
        masters, settings = list(self._network.masters), self.training
        if self.recipe.optimizer:
            return self.recipe.optimizer(masters, rate)
        if settings.optimizer == "adam":
            return AdamW(masters, rate, weight_decay=settings.weight_decay, fused=True)
        return SGD(masters, rate, settings.momentum, weight_decay=settings.weight_decay)

    def _rehearse(self) -> None:
        """Take one step on made-up rows, so that a faulty recipe fails before anyone waits for it."""
        network = self._network
        dtypes = [torch.uint8 if self.schema.kind == "image" else torch.float32]
        if self.recipe.dataset:
            dtypes.append(torch.int64)  # a schema doesn't say whether a recipe's own inputs are tokens
        targets = torch.arange(2, dtype=torch.int64 if self.schema.classes else torch.float32)
        failures = []
        for dtype in dtypes:
            try:
                with network.session(0, f"the recipe fails on {dtype} rows of {self.schema.input_shape}"):
                    network.module.train()
                    inputs = torch.ones(2, *self.schema.input_shape, dtype=dtype)
                    network.backward(network.loss(network.forward(inputs), targets.to(network.device)))
                    self._optimizer(self.training.learning_rate).step()
                    network.clear_gradients()
                return
            except FairmeshError as error:
                failures.append(str(error))
        raise FairmeshError("; ".join(dict.fromkeys(failures)))


def _constraint(network: Network, rate: float, objective: Objective) -> Callable[[], None]:
    """What follows each of the optimiser's steps."""
    if objective.anchor is None and objective.frozen is None:
        return lambda: None
    anchors = [] if objective.anchor is None else network.unflatten(objective.anchor)
    frozen = [] if objective.frozen is None else network.unflatten(objective.frozen)
    starts = [master.detach().clone() for master in network.masters] if frozen else []

    @torch.no_grad()
    def constrain() -> None:
        # The proximal step: unlike a gradient term, it is stable at any pull.
        for master, anchor in zip(network.masters, anchors, strict=False):
            master.lerp_(anchor, rate * objective.pull / (1 + rate * objective.pull))
        for master, mask, start in zip(network.masters, frozen, starts, strict=False):
            torch.where(mask, start, master, out=master)

    return constrain


def draw_epoch(targets: Tensor, balance: float) -> Tensor:
    """As many rows as there are, shuffled. A class's share goes with its count to the power 1 - balance."""
    rows = torch.randperm(len(targets))
    if not balance:
        return rows
    rows = rows[targets[rows].argsort(stable=True)]
    edges = targets.bincount().double().pow(-balance)[targets[rows]].cumsum(0)
    # Evenly spaced marks give each row its due, to within one draw.
    marks = (torch.arange(len(rows)) + torch.rand(1, dtype=torch.float64)) * (edges[-1] / len(rows))
    return rows[torch.searchsorted(edges[:-1], marks)][torch.randperm(len(rows))]
