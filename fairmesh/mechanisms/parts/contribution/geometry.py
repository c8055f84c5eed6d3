"""Measures that need only the updates' inner products, which a sketch keeps."""

from abc import abstractmethod
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fairmesh.mechanisms.parts.books import MOST_NUMBERS, Books, Values, normalised
from fairmesh.mechanisms.parts.contribution.marginal import Measure
from fairmesh.mechanisms.parts.evidence import Evidence


class Geometric(Measure):
    accumulates: ClassVar[bool] = False  # whether it goes by each member's updates added up over the rounds

    # The numbers in each member's public sketch. With 0, judges open the single updates instead.
    sketch: int = Field(default=0, ge=0, le=MOST_NUMBERS)

    @property
    def sketched(self) -> int:
        return self.sketch

    @abstractmethod
    def rate(self, gram: Tensor, weights: Tensor) -> Tensor:
        """A score for each update, from their inner products and their shares of the mean."""

    def measure(self, evidence: Evidence) -> Values:
        return self._scores(
            (evidence.accumulated() if self.accumulates else evidence).updates, evidence.sizes
        )

    def measure_sketches(self, books: Books) -> Values:
        """Rounded, so that all processors agree. A missing or misshapen sketch is a rejection."""
        size = sorted(len(note.sketch) for note in books.notes.values())[len(books.notes) // 2]
        fitting = {m: note.sketch for m, note in books.notes.items() if len(note.sketch) == size > 0}
        sketches = {m: torch.tensor(sketch, dtype=torch.float64) for m, sketch in fitting.items()}
        if self.accumulates:
            totals = books.state.get(self.name, {})
            sketches = {
                m: own + totals[m] if len(totals.get(m, ())) == size else own for m, own in sketches.items()
            }
            books.state[self.name] = totals | sketches
        scores = (
            self._scores(sketches, {member: books.rows(member) for member in sketches}) if sketches else {}
        )
        return {member: round(scores.get(member, 0.0), 6) for member in books.roster}

    def _scores(self, updates: dict[int, Tensor], sizes: Values) -> Values:
        stacked, shares = torch.stack(list(updates.values())).double(), normalised(sizes)
        weights = torch.tensor([shares[member] for member in updates], dtype=torch.float64)
        return dict(zip(updates, self.rate(stacked @ stacked.T, weights).tolist(), strict=True))


class Cosine(Geometric):
    """The cosine between a member's update and the weighted mean of all."""

    name: str = "cosine"
    source = "Xu et al. 2021 (CGSV)"

    def rate(self, gram: Tensor, weights: Tensor) -> Tensor:
        return gram @ weights / (gram.diagonal() * (weights @ gram @ weights)).clamp(min=1e-60).sqrt()


class FoolsGold(Geometric):
    """Mutes members whose updates keep pointing the same way. For uneven data; a lone attacker passes."""

    name: str = "foolsgold"
    source = "Fung et al. 2018"
    accumulates = True

    confidence: PositiveFloat = 1.0

    def rate(self, gram: Tensor, weights: Tensor) -> Tensor:
        lengths = gram.diagonal().sqrt().clamp(min=1e-30)
        likeness = (gram / lengths / lengths[:, None]).fill_diagonal_(0)
        nearest = likeness.amax(1)
        pardoned = torch.where(nearest > nearest[:, None], likeness * nearest[:, None] / nearest, likeness)
        trust = (1 - pardoned.amax(1)).clamp(0, 1)
        trust = (trust / trust.max().clamp(min=1e-6)).clamp(max=0.99)
        return (self.confidence * (trust.logit() + 0.5)).clamp(0, 1)


class MultiKrum(Geometric):
    """Rejects the `hostile` share of updates that lie farthest from their nearest neighbours."""

    name: str = "multi-krum"
    source = "Blanchard et al. 2017"

    hostile: float = Field(default=0.25, gt=0, lt=0.5)

    def rate(self, gram: Tensor, weights: Tensor) -> Tensor:
        count, rejected = len(gram), int(self.hostile * len(gram))
        squared_distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
        remoteness = squared_distances.sort(1).values[:, 1 : max(1, count - rejected - 2) + 1].sum(1)
        return (remoteness.argsort(stable=True).argsort() < count - rejected).double()
