import numpy as np
import pytest
import torch
from pytest import approx

from fairmesh.mechanisms.parts.reward.menu import CREDITS, Menu, solve_menu
from fairmesh.mechanisms.parts.reward.stackelberg import Stackelberg, slowest_time
from fairmesh.mechanisms.parts.reward.wages import Split
from tests.combinations import books, experiment, run, same


def test_the_menu_matches_the_worked_example():
    menu = Menu()
    items = solve_menu(menu, 10)
    assert [round(item.frequency, 4) for item in items] == [0.5919] * 7 + [0.5968, 0.6162, 0.7020]
    assert [round(item.pay, 2) for item in items] == [132.77] * 7 + [133.09, 133.91, 135.80]
    assert [menu.utility(menu.accuracies[n], items[n]) for n in (0, 9)] == approx([0, 107.58], abs=0.005)
    spare = 590 + np.log(menu.accuracies) * 100 / [item.frequency for item in items]
    assert (800 * np.log(spare)).sum() - sum(item.pay for item in items) == approx(47_854.07, abs=0.005)


@pytest.mark.parametrize("menu", [Menu(), Menu(budget=800 * CREDITS), Menu(types=3, lowest=0.6)])
def test_every_type_does_best_with_its_own_item_and_never_loses(menu):
    items = solve_menu(menu, 10)
    for accuracy, own in zip(menu.accuracies, items, strict=True):
        assert menu.utility(accuracy, own) >= max(0, *(menu.utility(accuracy, item) for item in items)) - 1e-9
    assert 10 * CREDITS * sum(item.pay for item in items) / menu.types <= menu.budget


def test_workers_are_paid_the_item_of_their_type():
    result = run(on=experiment(split="pow"), reward="menu")
    picks, items = result.last.claimed("item"), solve_menu(Menu(), 4)
    assert picks[0] < picks[3]
    assert [m.earned for m in result.ledger.members] == [
        3 * round(CREDITS * items[int(picks[m])].pay) for m in range(4)
    ]


def test_the_split_pays_out_the_budget_by_reputation_and_rows():
    made = books([100, 300, 200, 900])
    made.reputation, made.hired = {0: 1, 1: 1, 2: 0.5, 3: 0.2}, [0, 1, 2]
    assert Split().wages(made) == approx({0: 200, 1: 600, 2: 200})


def test_the_slowest_of_exponential_times():
    assert slowest_time(np.array([1.0, 2.0]))[0] == approx(1 + 1 / 2 - 1 / 3, rel=1e-3)


def test_nobody_gains_by_leaving_the_stackelberg_equilibrium():
    game, rows = Stackelberg(), np.array([100.0, 200, 400])
    prices = game.prices(rows)

    def cost(prices):
        powers = np.array([game.reply(price, count) for price, count in zip(prices, rows, strict=True)])
        return game.impatience * slowest_time(powers / rows)[0] + prices @ powers

    for member, (price, count) in enumerate(zip(prices, rows, strict=True)):
        power = game.reply(price, count)
        for change in (0.95, 1.05):
            assert cost(prices * np.where(np.arange(3) == member, change, 1)) > cost(prices)
            profits = [price * p - game.energy * count * p**2 for p in (power, change * power)]
            assert profits[0] > profits[1]


def test_stackelberg_pays_most_to_speed_up_the_slowest_within_the_budget():
    result = run(on=experiment(split="pow"), reward={"name": "stackelberg", "budget": 100})
    earned = [member.earned for member in result.ledger.members]
    assert earned == sorted(earned) and 280 < sum(earned) <= 300


@pytest.mark.parametrize("name", ["cffl", "cgsv"])
def test_a_small_member_gets_no_key_to_most_bands(name):
    result = run(name=name, on=experiment(split="pow"), judges=1)
    shared, *singles = result.sums
    assert sorted(shared.buyers.values()) == list(shared.buyers.values())
    assert shared.buyers[0] < 32 and shared.buyers[3] == 64
    assert [list(single.buyers) for single in singles] == [[3]] * 4
    assert result.accuracies[0] < result.accuracies[3]


def test_cgsv_gives_all_updates_one_length():
    core = run(name="cgsv").simulator.cores[0]
    turn = core.state.turn()
    assert float(torch.dist(core.state.mechanism.trainer.train(turn).values, turn.model.values)) == approx(
        0.05, rel=1e-3
    )


def test_hffl_gives_each_tier_one_model_and_the_higher_a_better_one():
    result = run(name="hffl", on=experiment(6, rounds=4, split="pow"), reward={"tiers": 2})
    assert same(result.models[0], result.models[2]) and same(result.models[3], result.models[5])
    assert result.accuracies[0] < result.accuracies[3]
    (shared,) = result.sums
    assert list(shared.buyers) == [3, 4, 5]
