"""What a buyer of `bands` can make of its purchase if it ignores the rule that honest nodes follow.

It may try everything and keep what scores best on the test rows, which no real buyer could.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fairmesh.chain.state import BANDS
from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.completion import complete
from fairmesh.node.state import State

_NARROW = (1, 10, 30, 300)  # from the bands alone, scaled up, to a heavy blend with the standalone model
_TUNING = (0.0, 0.5, 0.9)  # a round at each of these points of the learning rate's schedule


def greedy_scores(states: Sequence[State], bands: Sequence[int], test: Samples) -> dict[str, list[float]]:
    """Each member's best score by each strategy; 0 for a member that bought nothing or everything."""
    learner = states[0].site.learner
    models = [state.memory.best or learner.initial for state in states]
    scores = {strategy: [0.0] * len(states) for strategy in ("rescale", "fine-tune", "pool")}
    for member, state in enumerate(states):
        if not 0 < bands[member] < BANDS:
            continue
        # Its own bands are the most that it can get from members who bought no more than it did.
        poorer = [
            model.values for model, count in zip(models, bands, strict=True) if 0 < count <= bands[member]
        ]
        tries = {
            "rescale": _rescaled(state, bands[member]),
            "fine-tune": _tuned(state, models[member]),
            "pool": [replace(models[member], values=torch.stack(poorer).mean(0))],
        }
        for strategy, candidates in tries.items():
            scores[strategy][member] = max(learner.evaluate(c, test)[learner.metric] for c in candidates)
    return scores


def _rescaled(state: State, bands: int) -> list[Weights]:
    return [complete(state.turn(), torch.arange(BANDS) < bands, narrow) for narrow in _NARROW]


def _tuned(state: State, model: Weights) -> list[Weights]:
    site, tuned = state.site, model
    for seed, progress in enumerate(_TUNING):
        tuned = site.learner.train(tuned, site.samples, progress=progress, seed=seed, balanced=True)
    return [tuned, replace(tuned, values=tuned.values.lerp(model.values, 0.5))]
