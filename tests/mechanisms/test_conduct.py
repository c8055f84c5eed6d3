"""Opinions of members that void rounds."""

import random
from types import SimpleNamespace

from fairmesh.lab.simulator import in_memory
from fairmesh.mechanisms.conduct import conduct_opinions
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import Outcome, Status
from tests.networks import small_experiment


def disbeliefs(crashes):
    """In member 0, after each round. Where it crashes before its release, it sits the next one out."""
    history, barred = [], False
    for number, crashed in enumerate(crashes, 1):
        trades = {1, 2, 3} if barred else {0, 1, 2, 3}
        barred = crashed and not barred
        outcome = Outcome.WITHHELD if barred else Outcome.SETTLED
        history.append(SimpleNamespace(number=number, outcome=outcome, trades=trades, releases={1, 2, 3}))
        opinions = conduct_opinions(SimpleNamespace(ledger=SimpleNamespace(history=history), faults={}))
        assert set(opinions) <= {0}
        yield opinions[0].disbelief if opinions else 0


def test_a_persistent_withholder_is_dismissed_and_no_settled_round_is_lost():
    experiment = small_experiment(4, rounds=5, cheats=["withhold"])
    network, _ = in_memory(experiment)
    network.run()
    ledger = network.chain.ledger
    assert ledger.having(Status.DISMISSED) == experiment.accomplices
    assert (ledger.settled, len(ledger.history)) == (5, 8)


def test_a_member_that_turns_withholder_late_is_dismissed_too():
    assert max(disbeliefs([False] * 100 + [True] * 12)) > SCALE // 2


def test_a_member_that_crashes_now_and_then_is_not_dismissed():
    assert max(disbeliefs([True] * 4)) <= SCALE // 2  # two in a row, at the very start
    assert max(disbeliefs([True, False, False, False] * 50)) <= SCALE // 2
    draw = random.Random(0)
    assert max(disbeliefs(draw.random() < 0.05 for _ in range(500))) <= SCALE // 2


def test_a_wrong_key_counts_against_its_seller():
    history = [SimpleNamespace(number=n, outcome=Outcome.SETTLED, trades={0, 1, 2}) for n in (1, 2, 3)]
    turn = SimpleNamespace(ledger=SimpleNamespace(history=history), faults={1: 2, 2: 2, 3: 2})
    assert {member: opinion.disbelief > SCALE // 2 for member, opinion in conduct_opinions(turn).items()} == {
        2: True
    }
