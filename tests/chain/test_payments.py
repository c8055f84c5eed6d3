"""The escrow's rules, by example, on the twin."""

import pytest

from fairmesh.protocol.ledger import calls, twin
from fairmesh.protocol.ledger.state import Market, Phase
from tests.chain.play import WORD, answer, terms
from tests.chain.test_twin import Game


@pytest.fixture
def game():
    return Game(5, market=Market.OPEN, budget=100).until(Phase.READYING)


def settle(game):
    return game.until(Phase.RELEASING).until(Phase.READYING).column("credits")


@pytest.mark.parametrize(("backers", "credits"), [(2, [0] * 5), (3, [60, 0, 40, 0, 0])])
def test_it_takes_a_majority(game, backers, credits):
    game.answer(*range(backers), wages=(60, 0, 40))
    game.answer(*range(backers, 5), wages=(60, 0, 39) if backers == 3 else ())
    assert settle(game) == credits
    assert (game.ledger.pool, game.ledger.supply) == (300 - sum(credits), 300)


def test_a_round_may_spend_what_earlier_ones_left_and_nothing_of_later_ones(game):
    for credits in (0, 101):
        game.answer(*range(5), wages=(101,))
        assert settle(game)[0] == credits


def test_a_void_round_pays_nothing_and_its_agreement_lapses(game):
    game.answer(*range(5), wages=(50,))
    game.until(Phase.RELEASING).answer(0, 1, 2, 3)
    game.expire()
    assert settle(game) == [0] * 5


def test_only_the_roster_is_paid_and_a_leavers_vote_goes_with_it(game):
    game.answer(0, wages=(10, 20), levels=b"")
    game.answer(1, 2, 3, 4, wages=(10, 20))
    assert settle(game) == [0, 20, 0, 0, 0]
    game.answer(4, wages=(30,))
    game.send(4, calls.Leave())
    game.answer(2, 3, wages=(30,))
    assert settle(game)[0] == 0


def test_a_market_with_prices_has_no_escrow():
    with pytest.raises(twin.Refused, match="BadTerms"):
        twin.convene(terms(3, budget=1), WORD, 0)


def test_charges_pay_for_wages_and_stop_at_the_balance():
    game = Game(3, market=Market.OPEN, prices=(10,)).until(Phase.READYING)
    game.answer(0, 1, 2, wages=(15,), charges=(0, 4, 99))
    assert settle(game) == [10, 10, 10]  # only 14 would come in
    game.answer(0, 1, 2, wages=(13,), charges=(0, 4, 99))
    assert (settle(game), game.ledger.pool) == ([23, 6, 0], 1)


def test_a_proposal_names_no_more_ids_than_there_are(game):
    for name in ("wages", "charges"):
        game.refuses("BadOffer", 0, answer(game.ledger, 0, **{name: (0,) * 6}))
