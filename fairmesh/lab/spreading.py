"""An experiment's training on a cluster. A model's code never travels: each worker builds its own learner."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import torch

from fairmesh.lab.cluster import Cluster
from fairmesh.lab.experiment import Experiment
from fairmesh.lab.simulated_ledger import made_up_accounts
from fairmesh.learning.learner import Learner, Weights
from fairmesh.node.assembly import build_learner
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import Task


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build an experiment's learner again."""

    task: str  # as JSON, so that it can key a cache
    choices: Choices

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        task = experiment.task(made_up_accounts(len(experiment.peers)))
        return cls(task.model_dump_json(by_alias=True), experiment.peers[0].choices)


@lru_cache(maxsize=1)
def learner_from(blueprint: Blueprint) -> Learner:
    torch.set_num_threads(blueprint.choices.threads)
    task = Task.model_validate_json(blueprint.task)
    return build_learner(task, task.data_schema, blueprint.choices)


class SpreadLearner(Learner):
    """Trains on the cluster, and does the quick work here.

    A worker knows only the blueprint and a call's arguments, so whatever varies must be an argument.
    """

    def __init__(self, experiment: Experiment, cluster: Cluster) -> None:
        local, choices = experiment.learner, experiment.peers[0].choices
        super().__init__(
            local.schema,
            local.recipe,
            local.training,
            experiment.outline.seed,
            choices.device,
            privacy=local.privacy,
            threads=choices.threads,
        )
        self.cluster = cluster
        self._blueprint = Blueprint.of(experiment)

    def train(self, *arguments: Any, **options: Any) -> Weights:
        return self._ask("train", arguments, options)

    def train_alone(self, *arguments: Any, **options: Any) -> Weights:
        return self._ask("train_alone", arguments, options)

    def _ask(self, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Weights:
        weights: Weights = self.cluster.call(_train, self._blueprint, method, arguments, options)
        return weights


def spread(experiment: Experiment, cluster: Cluster) -> Experiment:
    return replace(experiment, learner=SpreadLearner(experiment, cluster))


def _train(blueprint: Blueprint, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return getattr(learner_from(blueprint), method)(*arguments, **options)
