"""The escrow's rules, by example, on the twin."""

import json

import pytest

from fairmesh.protocol.ledger import calls, twin
from fairmesh.protocol.ledger.state import Market, Phase
from fairmesh.protocol.ledger.twin import wages
from tests.chain.play import WORD, terms
from tests.chain.test_twin import Game


def note(*amounts):
    return json.dumps(wages.proposal(amounts) | {"more": 1}, separators=(",", ":")).encode()


@pytest.fixture
def game():
    return Game(5, market=Market.OPEN, allowance=100).until(Phase.READYING)


def settle(game):
    return game.until(Phase.RELEASING).until(Phase.READYING).column("credits")


@pytest.mark.parametrize(("backers", "credits"), [(2, [0] * 5), (3, [60, 0, 40, 0, 0])])
def test_it_takes_a_majority(game, backers, credits):
    game.answer(*range(backers), note=note(60, 0, 40))
    game.answer(*range(backers, 5), note=note(60, 0, 39) if backers == 3 else b"")
    assert settle(game) == credits
    assert (game.ledger.pool, game.ledger.supply) == (300 - sum(credits), 300)


def test_a_round_may_spend_what_earlier_ones_left_and_nothing_of_later_ones(game):
    for credits in (0, 101):
        game.answer(*range(5), note=note(101))
        assert settle(game)[0] == credits


def test_a_void_round_pays_nothing_and_its_agreement_lapses(game):
    game.answer(*range(5), note=note(50))
    game.until(Phase.RELEASING).answer(0, 1, 2, 3)
    game.expire()
    assert settle(game) == [0] * 5


def test_only_the_roster_is_paid_and_a_leavers_vote_goes_with_it(game):
    game.answer(0, note=note(10, 20), levels=b"")
    game.answer(1, 2, 3, 4, note=note(10, 20))
    assert settle(game) == [0, 20, 0, 0, 0]
    game.answer(4, note=note(30))
    game.send(4, calls.Leave())
    game.answer(2, 3, note=note(30))
    assert settle(game)[0] == 0


def test_a_market_with_prices_has_no_escrow():
    with pytest.raises(twin.Refused, match="BadTerms"):
        twin.convene(terms(3, allowance=1), WORD, 0)
