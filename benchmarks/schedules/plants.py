"""Faults planted in the product, to show that the schedules would notice them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple
from unittest.mock import patch

from fairmesh.crypto import masks
from fairmesh.protocol.core import settling, trading
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger import twin
from fairmesh.protocol.ledger.state import Ledger, Outcome, Phase, Round
from fairmesh.protocol.ledger.twin import rounds

from . import Broken, explore

_discard = settling._discard


class Plant(NamedTuple):
    apply: Callable[[], AbstractContextManager[object]]
    breach: str  # what the explorer should say


def first_catch(plant: Plant, seeds: range) -> int | None:
    with plant.apply():
        for seed in seeds:
            try:
                explore(seed)
            except Broken as broken:
                if plant.breach in str(broken):
                    return seed
    return None


def _pay_twice_after_a_retry(ledger: Ledger, now: int) -> None:
    """Out of the pool, so that the total still adds up."""
    ended = rounds.current(ledger)
    rounds.close_releasing(ledger, now)
    if ended.outcome == Outcome.SETTLED and ended.attempt > 1:
        member, trade = next(iter(ended.trades.items()))
        ledger.members[member].credits += trade.earned
        ledger.pool -= trade.earned


def _keep_the_update_of_a_void_round(state: State, number: int) -> None:
    trained = state.checkpoint.trained
    _discard(state, number)
    if state.ledger.history[number - 1].outcome == Outcome.WITHHELD:
        state.remember(trained=trained)


def _skip_the_round(state: State, ended: Round, *_: object) -> None:
    _discard(state, ended.number)


PLANTS = {
    "A paywall stream serves in every round": Plant(
        lambda: patch.object(masks.Secrets, "last_link", lambda *_: bytes(32)), "two plaintexts"
    ),
    "A restarted node masks again unchecked": Plant(
        lambda: patch.object(trading, "tagged_hash", lambda _, step, *values: step), "two plaintexts"
    ),
    "A retried round pays a member twice": Plant(
        lambda: patch.dict(twin._CLOSERS, {Phase.RELEASING: _pay_twice_after_a_retry}), "paid exactly once"
    ),
    "An update outlives its void round": Plant(
        lambda: patch.object(settling, "_discard", _keep_the_update_of_a_void_round), "two rosters"
    ),
    "A settled round is never applied": Plant(
        lambda: patch.object(settling, "_absorb", _skip_the_round), "of the settled"
    ),
}
