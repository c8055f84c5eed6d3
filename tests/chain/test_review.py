"""The review's rules, by example. test_differential.py shows that the contract has the same ones."""

import pytest

from fairmesh.protocol.ledger.state import Market, Outcome, Phase, Vote
from fairmesh.protocol.ledger.twin import phases
from tests.chain.play import answer
from tests.chain.test_twin import Game

ACCEPT, CONTINUE, DISCARD = Vote


def under_review(size=5, **changes):
    return Game(size, market=Market.MATCH, **{"reviews": 3} | changes).until(Phase.REVIEWING)


def vote(game, *votes):
    for member, choice in enumerate(votes):
        game.answer(member, vote=choice)


def test_nobody_pays_for_a_discarded_sum_and_its_round_is_made_up():
    game = under_review()
    credits = game.column("credits")
    vote(game, DISCARD, DISCARD, DISCARD, ACCEPT, ACCEPT)
    ledger = game.ledger
    assert (ledger.history[0].outcome, ledger.settled, ledger.round) == (Outcome.DISCARDED, 0, 2)
    assert (game.column("credits"), game.column("attended")) == (credits, [0] * 5)
    assert game.until(Phase.FINISHED).column("attended") == [ledger.terms.rounds] * 5


def test_a_minority_discards_nothing_and_gets_one_more_pass_at_most():
    game = under_review()
    vote(game, DISCARD, CONTINUE, ACCEPT, ACCEPT, ACCEPT)
    assert game.ledger.phase == Phase.REVIEWING
    vote(game, CONTINUE, CONTINUE, ACCEPT, ACCEPT, ACCEPT)
    assert game.ledger.history[0].outcome == Outcome.SETTLED


def test_a_review_ends_after_its_last_pass_and_each_has_twice_the_time():
    game, limits = under_review(), []
    while game.ledger.phase == Phase.REVIEWING:
        limits.append(game.ledger.time_limit)
        vote(game, *[CONTINUE] * 5)
    assert (limits, game.ledger.settled) == ([10, 20, 40], 1)


def test_a_member_that_misses_a_pass_is_not_awaited_in_the_next():
    game = under_review()
    vote(game, *[CONTINUE] * 4)
    game.expire()
    assert phases.awaited(game.ledger) == {0, 1, 2, 3}


def test_a_task_whose_sums_are_all_discarded_ends():
    game = under_review(3, rounds=2)
    for _ in range(2 + 3):
        vote(game.until(Phase.REVIEWING), *[DISCARD] * 3)
    assert (game.ledger.phase, game.ledger.settled) == (Phase.FINISHED, 0)


@pytest.mark.parametrize("fault", [{"vote": 3}, {"note": bytes(65_537)}])
def test_a_review_outside_its_limits_is_refused(fault):
    game = under_review()
    game.refuses("BadReview", 0, answer(game.ledger, 0, **fault))
