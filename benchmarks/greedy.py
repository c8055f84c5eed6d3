"""What a buyer of `bands` can make of its purchase if it ignores the rule that honest nodes follow.

It may try everything and keep what scores best on the test rows, which no real buyer could.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.bands.completion import complete
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger.state import BANDS

STRATEGIES = ("rescale", "fine-tune", "refit", "low-rank", "pool")
_NARROW = (1, 10, 30, 300)  # from the bands alone, scaled up, to a heavy blend with the standalone model
_TUNING = (0.0, 0.5, 0.9)  # a round at each of these points of the learning rate's schedule
_RIDGE = 0.3  # of a typical input's variance


def greedy_scores(states: Sequence[State], bands: Sequence[int], test: Samples) -> dict[str, list[float]]:
    """Each member's best score by each strategy; 0 for a member that bought nothing or everything."""
    learner = states[0].site.learner
    models = [state.checkpoint.best or learner.initial for state in states]
    scores = {strategy: [0.0] * len(states) for strategy in STRATEGIES}
    for member, state in enumerate(states):
        if not 0 < bands[member] < BANDS:
            continue
        # Its own bands are the most that it can get from members who bought no more than it did.
        poorer = [
            model.values for model, count in zip(models, bands, strict=True) if 0 < count <= bands[member]
        ]
        owned = torch.arange(BANDS) < bands[member]
        tries = {
            "rescale": _rescaled(state, owned),
            "fine-tune": _tuned(state, models[member]),
            "refit": [_refitted(state, models[member])],
            "low-rank": [_interpolated(state, models[member], owned)],
            "pool": [replace(models[member], values=torch.stack(poorer).mean(0))],
        }
        for strategy, candidates in tries.items():
            scores[strategy][member] = max(learner.evaluate(c, test)[learner.metric] for c in candidates)
    return scores


def _rescaled(state: State, owned: Tensor) -> list[Weights]:
    return [complete(state.turn(), owned, narrow, cautious=True) for narrow in _NARROW]


def _tuned(state: State, model: Weights) -> list[Weights]:
    site, tuned = state.site, model
    for seed, progress in enumerate(_TUNING):
        tuned = site.learner.train(tuned, site.samples, progress=progress, seed=seed, balanced=True)
    return [tuned, replace(tuned, values=tuned.values.lerp(model.values, 0.5))]


def _refitted(state: State, model: Weights) -> Weights:
    """With the output biases that suit its own rows best, when all classes count alike."""
    learner, rows = state.site.learner, state.site.samples
    outputs = learner.outputs(model, rows.inputs)
    shift = torch.zeros(outputs.shape[1], requires_grad=True)
    balance, optimizer = 1 / (rows.targets.bincount(minlength=len(shift)) + 3), torch.optim.LBFGS([shift])

    def loss() -> Tensor:
        optimizer.zero_grad()
        # The penalty keeps the biases of classes that it lacks from running away.
        total = cross_entropy(outputs + shift, rows.targets, balance) + 0.002 * shift.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    values = model.values.clone()
    parts = zip(learner.tensors, values.split(list(learner.sizes)), strict=True)
    [part for tensor, part in parts if tensor.shape == shift.shape][-1].add_(shift.detach())
    return replace(model, values=values)


def _interpolated(state: State, model: Weights, owned: Tensor) -> Weights:
    """Predicts a unit's missing weights from its bought ones, by how they covary in the standalone model."""
    turn, learner = state.turn(), state.site.learner
    values, alone = model.values.clone(), turn.standalone.values - learner.initial.values
    known = placement_of(turn.site.layout).spread(owned)
    vectors = values, known, alone, turn.model.values - turn.standalone.values, turn.standalone.values
    for tensor, *parts in zip(learner.tensors, *(v.split(list(learner.sizes)) for v in vectors), strict=True):
        if len(tensor.shape) < 2 or parts[1].all():
            continue
        result, known, alone, surprise, prior = (part.view(tensor.shape[0], -1) for part in parts)
        covariance = alone.T @ alone
        covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean())
        for unit, seen in enumerate(known):
            fit = torch.linalg.solve(covariance[seen][:, seen], surprise[unit, seen])
            result[unit] = prior[unit] + fit @ covariance[seen]
    return replace(model, values=values.lerp(model.values, 0.5))
