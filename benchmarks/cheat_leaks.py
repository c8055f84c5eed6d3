"""What an audit gives away about one member's first update, to an attacker who knows the model."""

from statistics import fmean

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from fairmesh.crypto.audit import Projection
from fairmesh.lab.experiment import Experiment
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.defence import DefenceSettings
from fairmesh.mechanisms.sketch import sketch_size

_CANDIDATES = 60  # of a member's own rows, and as many that it doesn't have


def measure_leaks(experiment: Experiment) -> dict[str, float]:
    """Means over the members. Sums here weigh all members alike, as the first stage of `match` does."""
    learner, seed = experiment.learner, experiment.outline.seed
    values = len(learner.initial.values)
    size = sketch_size(values, DefenceSettings().numbers)
    project = Projection(values, size, b"%d" % seed)

    def step(rows: Samples, seed: int) -> Tensor:
        return learner.train(learner.initial, rows, progress=0, seed=seed).values - learner.initial.values

    def sketch(step: Tensor) -> Tensor:
        return torch.from_numpy(project((step * 2**24).int().numpy().view(np.uint32))).float()

    first, second = (torch.stack([step(p.samples, seed + k) for p in experiment.peers]) for k in (0, 1))
    count, found = len(first), []
    for member, peer in enumerate(experiment.peers):
        own, others = first[member], torch.arange(count) != member
        usual, outside = second[others].mean(0), experiment.own_test(peer)
        rows = min(_CANDIDATES, len(peer.samples), len(outside))
        traces = torch.stack(
            [
                step(part.take(slice(row, row + 1)), seed)
                for part in (peer.samples, outside)
                for row in range(rows)
            ]
        )
        is_own = np.arange(2 * rows) < rows

        def auc(traces: Tensor, seen: Tensor, is_own: np.ndarray = is_own) -> float:
            return roc_auc_score(is_own, torch.cosine_similarity(traces, seen[None]))

        difference = count * first.mean(0) - (count - 1) * usual  # of the sums with and without the member
        found.append(
            {
                "sketch": auc(torch.stack([*map(sketch, traces)]), sketch(own - usual)),
                "sum": auc(traces, first.mean(0) - usual),
                "update": auc(traces, own - usual),
                "cosine of sum": float(torch.cosine_similarity(first.mean(0), own, 0)),
                "cosine of trial": float(torch.cosine_similarity(difference, own, 0)),
            }
        )
    return {"numbers": size, "values": values} | {
        name: fmean(each[name] for each in found) for name in found[0]
    }
