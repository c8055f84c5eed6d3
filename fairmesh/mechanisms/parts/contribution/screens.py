"""Screens for poisoned updates. A score of 0 is a rejection."""

import statistics

import torch
from pydantic import Field

from fairmesh.mechanisms.parts.books import Values
from fairmesh.mechanisms.parts.contribution.marginal import Measure
from fairmesh.mechanisms.parts.evidence import Evidence


class Roni(Measure):
    """Rejects an update that raises the validation loss and scores `tolerance` below the median update."""

    name: str = "roni"
    source = "Kang et al. 2019"

    tolerance: float = Field(default=0.05, ge=0, le=1)

    def measure(self, evidence: Evidence) -> Values:
        # Each is tried alone. Averaged with the rest, a steady poison does too little in one round to show.
        scores = {member: evidence.score({member}) for member in evidence.updates}
        bar, before = statistics.median(scores.values()) - self.tolerance, evidence.loss(())
        return {m: float(score >= bar or evidence.loss({m}) <= before) for m, score in scores.items()}


class Outliers(Measure):
    """Rejects an update that is over `reach` times as far from the median update as is usual."""

    name: str = "outliers"
    source = "ur Rehman et al. 2021 (TrustFed)"

    reach: float = Field(default=2.5, gt=1)

    def measure(self, evidence: Evidence) -> Values:
        updates = torch.stack(list(evidence.updates.values()))
        distances = (updates - updates.median(0).values).norm(dim=1)
        usual = distances.sort().values[len(distances) // 2]
        return dict(zip(evidence.updates, (distances <= self.reach * usual).double().tolist(), strict=True))
