"""Kang's menu of contracts. A worker of a higher type needs fewer local iterations, and so less energy."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.parts.books import Books, Values
from fairmesh.mechanisms.parts.evidence import validation_rows
from fairmesh.mechanisms.parts.memory import PartTurn
from fairmesh.mechanisms.parts.reward.wages import MOST_A_ROUND, Paying

CREDITS = 100  # to the paper's unit of pay


class Item(NamedTuple):
    frequency: float
    pay: float


class Menu(Paying):
    """Each worker picks a CPU frequency and its pay, and does best with the pair meant for its accuracy."""

    name: str = "menu"
    source = "Kang et al. 2019"
    publishes = "a tier of your standalone model's accuracy"

    budget: int = Field(default=10_000 * CREDITS, ge=1, le=MOST_A_ROUND)
    # Equally likely types, evenly spaced in accuracy.
    types: int = Field(default=10, ge=2, le=100)
    lowest: float = Field(default=0.2, gt=0, lt=1)
    highest: float = Field(default=0.92, gt=0, lt=1)
    cycles: PositiveFloat = 100.0  # of one iteration
    capacitance: PositiveFloat = 2.0
    upload_time: PositiveFloat = 10.0
    upload_energy: PositiveFloat = 20.0
    deadline: PositiveFloat = 600.0
    satisfaction: PositiveFloat = 800.0  # the publisher's, with the logarithm of the time to spare

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.lowest >= self.highest or self.upload_time >= self.deadline:
            raise ValueError("lowest must be below highest, and upload_time below deadline")
        return self

    @property
    def accuracies(self) -> list[float]:
        return [self.lowest + (self.highest - self.lowest) * n / (self.types - 1) for n in range(self.types)]

    def energy(self, frequency: float) -> float:
        """Of one iteration."""
        return self.capacitance * self.cycles * frequency**2

    def utility(self, accuracy: float, item: Item) -> float:
        return item.pay + math.log(accuracy) * self.energy(item.frequency) - self.upload_energy

    def claim(self, turn: PartTurn, trained: Weights) -> dict[str, list[float]]:
        learner = turn.site.learner
        score = learner.evaluate(turn.standalone, validation_rows(turn.site)).get(learner.metric, 0.0)
        # A type is indifferent between its own item and the one below, so its own is a best choice.
        return {"item": [max(0, sum(accuracy <= score for accuracy in self.accuracies) - 1)]}

    def wages(self, books: Books) -> Values:
        items, picks = solve_menu(self, len(books.members)), books.claimed("item")
        return {m: round(CREDITS * items[min(int(picks[m]), self.types - 1)].pay) for m in books.hired}


@lru_cache(maxsize=16)
def solve_menu(menu: Menu, workers: int) -> list[Item]:
    """The publisher's best menu. Pay has a shadow price, which rises until the expected wages fit."""

    def fits(shadow: float) -> bool:
        return workers * CREDITS * sum(item.pay for item in _items(menu, shadow)) <= menu.budget * menu.types

    return _items(menu, 1.0 if fits(1.0) else math.exp(_least(lambda log: fits(math.exp(log)), 0.0, 30.0)))


def _items(menu: Menu, shadow: float) -> list[Item]:
    iterations = [-math.log(accuracy) for accuracy in menu.accuracies]
    # What a type's energy costs the publisher: its own pay, and the rent of every type above it.
    burdens = [
        own + (own - following) * (menu.types - 1 - n)
        for n, (own, following) in enumerate(zip(iterations, [*iterations[1:], 0.0], strict=True))
    ]
    window = menu.deadline - menu.upload_time

    def frequency(pool: range) -> float:
        def too_fast(f: float) -> bool:
            works = [iterations[n] * menu.cycles for n in pool]
            gain = sum(menu.satisfaction * work / (f * (window * f - work)) for work in works)
            return gain <= 2 * shadow * menu.energy(f) / f * sum(burdens[n] for n in pool)

        slowest = high = iterations[pool[0]] * menu.cycles / window
        while not too_fast(high := 2 * high):
            pass
        return _least(too_fast, slowest, high)

    # Incentives hold only if frequency rises with the type. Neighbours that break this share one item.
    pools: list[range] = []
    for n in range(menu.types):
        pools.append(range(n, n + 1))
        while len(pools) > 1 and frequency(pools[-2]) > frequency(pools[-1]):
            pools[-2:] = [range(pools[-2].start, pools[-1].stop)]
    items, pay, energy = [], menu.upload_energy, 0.0
    for pool in pools:
        chosen = frequency(pool)
        pay += iterations[pool[0]] * (menu.energy(chosen) - energy)
        energy = menu.energy(chosen)
        items += [Item(chosen, pay)] * len(pool)
    return items


def _least(holds: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
