from collections import Counter
from dataclasses import replace

import pytest
import torch

from fairmesh.lab.baselines import federated_average
from fairmesh.lab.simulator import in_memory
from fairmesh.learning.learner import Learner
from fairmesh.learning.lots import draw_lots
from fairmesh.learning.samples import pool
from fairmesh.mechanisms.match.models import tier_now
from fairmesh.protocol.ledger.state import BANDS, Round, Trade
from tests.mechanisms.watching import admit_late, keep_away, rated
from tests.networks import small_experiment, small_network

GRADED = (300, 300, 300, 120, 30)


def network_of(sizes, rounds=6, parameters=None, **options):
    """Every claim is believed, so that tiers follow the sizes."""
    task = {"mechanism": {"name": "match", "parameters": parameters or {}}}
    experiment = small_experiment(len(sizes), rounds=rounds, samples=1300, task=task, **options)
    rows, ends = pool([peer.samples for peer in experiment.peers]), torch.tensor((0, *sizes)).cumsum(0)
    peers = [replace(p, samples=rows.take(slice(*ends[i : i + 2]))) for i, p in enumerate(experiment.peers)]
    experiment = replace(experiment, peers=tuple(peers))
    return rated(in_memory(experiment)[0], [10_000] * len(sizes)), experiment


def generals(network):
    return [core.state.checkpoint.general.values for core in network.cores]


@pytest.fixture
def trainings(monkeypatch):
    """The rows and epochs of each call, by its seed."""
    calls, train = {}, Learner.train

    def counted(self, weights, samples, **options):
        calls[options["seed"]] = samples, options.get("epochs") or self.training.epochs
        return train(self, weights, samples, **options)

    monkeypatch.setattr(Learner, "train", counted)
    return calls


def trained_in(network, trainings, number):
    return [trainings[core.state.site.seed_for("round", number)] for core in network.cores]


def test_equals_share_one_tier_and_end_with_fedavgs_model():
    network = small_network(4, rounds=3, samples=1200)
    network.run()
    ledger, sites = network.chain.ledger, [core.state.site for core in network.cores]
    assert {trade.tier for ended in ledger.history for trade in ended.trades.values()} == {0}
    assert all(torch.equal(values, generals(network)[0]) for values in generals(network))
    plain, initial = federated_average(sites, momentum=0.5).values, sites[0].learner.initial.values
    assert (generals(network)[0] - plain).norm() < 0.02 * (plain - initial).norm()


def test_each_tier_ends_with_a_better_model_than_the_one_below_and_than_its_own():
    network, experiment = network_of(GRADED, rounds=9)
    network.run()
    alone, final = (
        [experiment.learner.loss(getattr(c.state.checkpoint, kind), experiment.test) for c in network.cores]
        for kind in ("standalone", "general")
    )
    assert final[0] == final[1] == final[2] < final[3] < final[4]
    assert all(together < own for together, own in zip(final, alone, strict=True))


def test_those_above_add_a_fixed_part_as_large_as_the_tiers_rows(trainings):
    network, _ = network_of(GRADED)
    network.run()
    rounds = {number: [rows for rows, _ in trained_in(network, trainings, number)] for number in range(1, 7)}
    whole = [len(core.state.site.samples) for core in network.cores]
    for number, member in ((1, 4), (3, 3), (5, 0)):
        matched = sum(map(len, rounds[number][:3])) / 3
        assert matched == pytest.approx(whole[member], rel=0.3)
        assert list(map(len, rounds[number][member:])) == whole[member:]
    first, again, later = (set(draw_lots(rounds[number][0], 0).tolist()) for number in (1, 2, 3))
    assert first == again < later


def test_steepness_and_sharing_lower_the_rows_that_are_added(trainings):
    network, _ = network_of(GRADED, parameters={"steepness": 2}, sharing=(1, 1, 1, 0.5, 1))
    network.run()
    added = [len(rows) for rows, _ in trained_in(network, trainings, 3)]
    assert added[3] == pytest.approx(len(network.cores[3].state.site.samples) / 2, rel=0.3)
    assert max(added[:3]) < added[3] / 2


@pytest.mark.parametrize("sizes", [GRADED, (500, 250, 250, 120, 60, 30), (200,) * 4])
def test_a_round_has_one_sum_and_at_most_twice_fedavgs_training(sizes, trainings):
    network, experiment = network_of(sizes)
    network.run()
    ledger, plan = network.chain.ledger, network.cores[0].state.mechanism.aggregator.plan
    fedavg = experiment.learner.training.epochs * sum(member.samples for member in ledger.members)
    for ended in ledger.history:
        assert len(plan(ledger, ended)) == 1
        assert (
            sum(len(rows) * epochs for rows, epochs in trained_in(network, trainings, ended.number))
            <= 2 * fedavg
        )


@pytest.mark.parametrize("solo", [0, 0.5])
def test_a_lone_leader_improves_alone_on_the_model_that_it_shares_with_the_next_two(solo):
    network, experiment = network_of((900, 100, 100, 30), rounds=8, parameters={"solo": solo})
    network.run()
    leader, second, third = (
        experiment.learner.loss(c.state.checkpoint.general, experiment.test) for c in network.cores[:3]
    )
    assert second == third and (leader < 0.9 * second if solo else leader == second)


def test_while_one_of_the_top_three_is_away_the_tier_below_is_trained_instead():
    network, _ = network_of(GRADED, rounds=9, parameters={"grace": 0.5})
    network.run(keep_away(network, 2, leaves=6, returns=8))
    history = network.chain.ledger.history
    assert [ended.tier for ended in history[6:]] == [history[5].tier, history[5].tier, 0]
    assert min(sum(trade.bands > 0 for trade in ended.trades.values()) for ended in history) == 3
    top, *equals, below, _ = generals(network)
    assert all(torch.equal(top, values) for values in equals) and not torch.equal(top, below)


def test_a_newcomer_that_came_early_ends_with_the_founders_model():
    network, admit = admit_late("match", rounds=5, samples=1250)
    network.run(admit)
    assert network.chain.ledger.members[4].attended == 4
    assert all(torch.equal(values, generals(network)[4]) for values in generals(network))


def test_joining_for_the_last_round_does_not_buy_the_founders_model():
    network, admit = admit_late("match", rounds=2, samples=1250)
    network.run(admit)
    last, (founders, *_, newcomer) = network.chain.ledger.history[-1], generals(network)
    assert last.tier == last.trades[4].tier > 0 == last.trades[0].tier
    assert not torch.equal(founders, newcomer)


def test_private_training_stays_within_the_rounds_that_its_budget_covers(monkeypatch):
    network, experiment = network_of((90, 90, 90, 20), rounds=2, choices={"train_epsilon": 8})
    calls, train = Counter(), Learner.train

    def counted(self, weights, samples, **options):
        calls[options.get("private", True)] += 1
        return train(self, weights, samples, **options)

    monkeypatch.setattr(Learner, "train", counted)
    for core in network.cores:
        core.state.remember(standalone=experiment.learner.initial)
    network.run()
    assert calls == {True: 4 * 2} and experiment.learner.privacy.rounds == 2 + 2


def trades_of(tiers, tier=0):
    return {member: Trade(BANDS, BANDS * (own <= tier), tier=own) for member, own in tiers.items()}


@pytest.mark.parametrize(
    ("now", "tier"),
    [
        ({0: 0, 1: 0, 2: 3, 3: 7}, 3),
        ({0: 0, 1: 0, 3: 7}, 3),  # its own member is away
        ({0: 4, 1: 4, 2: 7, 3: 7, 4: 0}, 7),  # a larger newcomer
        ({1: 0, 2: 2, 3: 6}, 2),  # the largest has left
    ],
)
def test_a_model_keeps_to_its_buyers_when_tiers_are_renumbered(now, tier):
    earlier = Round(1, 1, {}, {}, {}, trades_of({0: 0, 1: 0, 2: 3, 3: 7}, 3), tier=3)
    assert tier_now(earlier, trades_of(now)) == tier
