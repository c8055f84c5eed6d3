"""Measures that try each update alone, or leave it out."""

from typing import ClassVar

import torch
from torch import Tensor

from fairmesh.mechanisms.parts.books import Values
from fairmesh.mechanisms.parts.evidence import Evidence
from fairmesh.mechanisms.parts.slots import Contribution, Good
from fairmesh.mechanisms.settings import Sight


class Measure(Contribution):
    """The base of the parts that score single updates."""

    sees = Sight.SINGLE_UPDATES
    gives: ClassVar[tuple[Good, ...]] = (Good.SCORES, Good.VERDICTS)


class LeaveOneOut(Measure):
    """The rise in validation loss when a member's update is left out."""

    name: str = "leave-one-out"
    source = "Xiong and Wu"

    def measure(self, evidence: Evidence) -> Values:
        everyone = set(evidence.updates)
        loss = evidence.loss(everyone)
        return {member: evidence.loss(everyone - {member}) - loss for member in evidence.updates}


class Deletion(Measure):
    """How far predictions move without all of a member's updates. Harm scores too."""

    name: str = "deletion"
    source = "Wang et al. 2019"
    gives = (Good.SCORES,)

    def measure(self, evidence: Evidence) -> Values:
        totals, learner = evidence.accumulated(), evidence.turn.site.learner

        def predict(coalition: set[int]) -> Tensor:
            outputs = learner.outputs(totals.model(coalition), totals.rows.inputs)
            return outputs.softmax(1) if learner.schema.classes else outputs

        everyone = set(totals.updates)
        whole = predict(everyone)
        return {m: float((whole - predict(everyone - {m})).abs().mean()) for m in totals.updates}


class Stepwise(Measure):
    """The gain from each update as they are added one by one. The first place rotates."""

    name: str = "stepwise"
    source = "Nishio et al. 2020"

    def measure(self, evidence: Evidence) -> Values:
        members = list(evidence.updates)
        first = evidence.turn.ledger.settled % len(members)
        order = members[first:] + members[:first]
        # Those still to come count as zero updates, so that an update of zero adds exactly nothing.
        zeros = {member: torch.zeros_like(update) for member, update in evidence.updates.items()}
        levels = [
            Evidence(
                evidence.turn,
                evidence.base,
                zeros | {m: evidence.updates[m] for m in order[:count]},
                evidence.sizes,
            ).score(members)
            for count in range(len(order) + 1)
        ]
        return {member: levels[place + 1] - levels[place] for place, member in enumerate(order)}


class Accuracy(Measure):
    """The validation score of the model with one member's update alone."""

    name: str = "accuracy"
    source = "Lyu et al. 2020 (CFFL)"
    gives = (Good.SCORES,)

    def measure(self, evidence: Evidence) -> Values:
        # Without an update, the score would be that of everyone else's work.
        return {m: evidence.score({m}) if update.any() else 0.0 for m, update in evidence.updates.items()}
