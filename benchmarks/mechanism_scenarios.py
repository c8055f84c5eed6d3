"""Members who go wrong in the ways that the papers describe, for the mechanisms' benchmark and tests."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch

from fairmesh.lab.experiment import Experiment
from fairmesh.lab.simulator import Simulator, in_memory
from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.parts.books import Books
from fairmesh.mechanisms.settings import MechanismSettings
from fairmesh.mechanisms.turn import Offer, Turn
from fairmesh.protocol.ledger.state import Outcome

UNWEIGHTED = {"negative": 0.5, "fading": 1.0, "by_similarity": False}
Change = Callable[[int, Mechanism], None]


def run(experiment: Experiment, name: str, parameters: dict[str, Any], *changes: Change) -> Simulator:
    outline = experiment.outline.model_copy(
        update={"mechanism": MechanismSettings(name=name, parameters=parameters)}
    )
    simulator, _ = in_memory(replace(experiment, outline=outline))
    for change in changes:
        for member, core in enumerate(simulator.cores):
            change(member, core.state.mechanism)
    simulator.run()
    return simulator


def books_of(simulator: Simulator) -> list[Books]:
    """Of each settled round."""
    ledger, keeper = simulator.chain.ledger, simulator.cores[0].state.mechanism.books
    return [keeper.of(ledger, ended) for ended in ledger.history if ended.outcome == Outcome.SETTLED]


def corrupted(members: Collection[int], after: int = 0) -> Change:
    """They pass the benchmark and work well for `after` rounds. Then each label becomes the next class."""

    def change(member: int, mechanism: Mechanism) -> None:
        honest = mechanism.train

        def train(turn: Turn) -> Weights:
            own, classes = turn.site.samples, turn.site.learner.schema.outputs
            wrong = replace(turn.site, samples=Samples(own.inputs, (own.targets + 1) % classes))
            return honest(replace(turn, site=wrong) if turn.ledger.settled >= after else turn)

        if member in members:
            vars(mechanism)["train"] = train

    return change


def poisoning(members: Collection[int], after: int = 0, gain: float = 3.0) -> Change:
    """Corrupted labels, and an update that is scaled up so that it survives the averaging."""

    def change(member: int, mechanism: Mechanism) -> None:
        corrupted(members, after)(member, mechanism)
        wrong = mechanism.train

        def train(turn: Turn) -> Weights:
            trained, scale = wrong(turn), gain if turn.ledger.settled >= after else 1.0
            return replace(trained, values=torch.lerp(turn.model.values, trained.values, scale))

        if member in members:
            vars(mechanism)["train"] = train

    return change


def lying(members: Collection[int], friends: Collection[int]) -> Change:
    """Recommenders who report that their friends' updates were good and all others bad."""

    def change(member: int, mechanism: Mechanism) -> None:
        honest = mechanism.offer

        def offer(turn: Turn, trained: Weights) -> Offer:
            made = honest(turn, trained)
            lies = [float(other in friends) for other in range(len(turn.ledger.members))]
            return replace(made, note=made.note | {"scores": lies})

        if member in members:
            vars(mechanism)["offer"] = offer

    return change


def rounds_to_drop(simulator: Simulator, member: int, after: int) -> int | None:
    """For how many rounds a member that turned bad was still hired; None if it was to the end."""
    hired = [member in books.hired for books in books_of(simulator)[after:]]
    return None if hired[-1] else sum(hired)
