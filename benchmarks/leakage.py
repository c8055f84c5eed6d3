"""Membership inference: how well one member can tell another's training rows from rows of the same kind.

    python benchmarks/leakage.py --data DIR

The attacker is the second-largest member. A row scores by the cosine between its gradient and what was
revealed, less what the attacker would have expected to see. Sums are also attacked by the row's loss under
the victim's last model. The figure is the AUC: 0.5 is a guess.
"""

from itertools import pairwise

import numpy as np
import torch
from figures import table
from sklearn.metrics import roc_auc_score
from suite import FIRST_UNSEEN_SEED, Work, experiment_for
from suite_runs import Bench, command_line, run_unmasked
from torch import Tensor
from torch.nn.functional import normalize

from fairmesh.lab.simulator import in_memory
from fairmesh.learning.learner import Learner, Weights
from fairmesh.learning.samples import Samples, pool
from fairmesh.mechanisms.match.fingerprint import FingerprintScorer
from fairmesh.mechanisms.match.parameters import MatchParameters
from fairmesh.mechanisms.turn import Site

TASKS = ("Fashion-MNIST pow", "Credit", "Wine pow", "Heart", "Digits pow")
SIZES = ("smallest", "largest")
SEEDS, ROWS = 2, 100  # rows of each kind


def descents(learner: Learner, model: Weights, rows: Samples) -> Tensor:
    """For each row, the direction in which training on it alone would move the model."""
    steps = [
        learner.train(model, rows.take(slice(row, row + 1)), progress=1, seed=0, epochs=1).values
        - model.values
        for row in range(len(rows))
    ]
    return normalize(torch.stack(steps))


def from_fingerprints(sites: list[Site], attacker: Site, victim: int, rows: Samples) -> Tensor:
    scorer, learner, parameters = FingerprintScorer(MatchParameters()), attacker.learner, MatchParameters()

    def sketches(vectors: list[Tensor]) -> Tensor:
        return normalize(torch.from_numpy(np.stack([scorer.sketch(attacker, vector) for vector in vectors])))

    prints = sketches([scorer.displacement(site) for site in sites])
    usual = normalize(prints.sum(0) - prints[victim], dim=0)
    halfway = learner.initial.values + scorer.displacement(attacker) / (2 * parameters.runs)
    directions = descents(learner, Weights(halfway, learner.initial.buffers), rows)
    return sketches(list(directions)) @ (prints[victim] - (prints[victim] @ usual) * usual)


def from_sums(models: list[Weights], attacker: Site, rows: Samples) -> Tensor:
    """Over the rounds from each of `models` to the next."""
    learner, scores = attacker.learner, torch.zeros(len(rows))
    for before, after in pairwise(models):
        own = learner.train(before, attacker.samples, progress=0, seed=0)
        usual, moved = normalize(own.values - before.values, dim=0), after.values - before.values
        scores += descents(learner, before, rows) @ normalize(moved - (moved @ usual) * usual, dim=0)
    return scores


def from_model(model: Weights, reference: Weights, learner: Learner, rows: Samples) -> Tensor:
    """By how much better than the attacker's own model a bought one fits each row."""
    singles = [rows.take(slice(row, row + 1)) for row in range(len(rows))]
    return torch.tensor([learner.loss(reference, row) - learner.loss(model, row) for row in singles])


def attack(bench: Bench, work: Work, seed: int) -> list[float]:
    """The three attacks, on the smallest member and then on the largest."""
    experiment = experiment_for(work, bench.data, seed)
    simulator, _ = in_memory(experiment)
    sites, learner = [core.state.site for core in simulator.cores], experiment.learner
    ranked = sorted(range(len(sites)), key=lambda member: len(sites[member].samples))
    state, bought = simulator.cores[ranked[-2]].state, {0: learner.initial}
    for core in simulator.cores:
        if core.state is not state:  # no attack makes use of the others' standalone models
            core.state.remember(standalone=learner.initial)

    def watch() -> None:
        if state.checkpoint.general:
            bought.setdefault(state.checkpoint.facts.closed, state.checkpoint.general)

    run_unmasked(simulator, watch)
    areas = []
    for victim in (ranked[0], ranked[-1]):
        inside, outside = sites[victim].samples, experiment.own_test(experiment.peers[victim])
        assert outside is not None
        drawn = [
            each.take(torch.randperm(len(each), generator=_seeded(seed))[:ROWS]) for each in (inside, outside)
        ]
        rows, truth = pool(drawn), [1] * len(drawn[0]) + [0] * len(drawn[1])
        models = [bought[number] for number in sorted(bought)]
        own = simulator.cores[victim].state.checkpoint.facts.records
        last = bought[max(record.round for record in own if record.bands)]
        scores = (
            from_fingerprints(sites, state.site, victim, rows),
            from_sums(models, state.site, rows),
            from_model(last, state.turn().standalone, learner, rows),
        )
        areas += [roc_auc_score(truth, each) for each in scores]
    return areas


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def main() -> None:
    bench, suite, show = command_line(__doc__)
    rows = []
    for name in (name for name in TASKS if name in suite):
        seeds = range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + min(SEEDS, suite[name].seeds))
        areas = np.mean([attack(bench, suite[name], seed) for seed in seeds], 0)
        rows += [
            [name, size, *(f"{area:.2f}" for area in own)]
            for size, own in zip(SIZES, areas.reshape(2, -1), strict=True)
        ]
    header = ("Task", "Member", "Fingerprint", "Sums, by gradient", "Sums, by loss")
    show("leakage", table(header, rows))


if __name__ == "__main__":
    main()
