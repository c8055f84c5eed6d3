from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from fairmesh.lab.simulated_ledger import made_up_accounts
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.bands.mechanism import Bands, FedAvg, capped_weights, shared_sum
from fairmesh.mechanisms.bands.placement import placement_of
from fairmesh.protocol.ledger.opinions import Opinion
from fairmesh.protocol.ledger.state import BANDS, Round, Trade
from tests.mechanisms.watching import keep_away, models, watch_rewards
from tests.networks import small_experiment, small_network

EQUALS = (8000,) * 4
UNEQUAL = (8000, 8000, 7500, 5000)


def network_of(kind, reputations=EQUALS, *, steps=None, rows=None, **options):
    """Members with set reputations. With `steps`, each round of training adds a member's entry everywhere."""

    class Scripted(kind):
        def judge(self, turn, sheet):
            return {member: Opinion(reputations[member], 0) for member in sheet.members}

        def train(self, turn):
            return Weights(turn.model.values + steps[turn.me], {}) if steps else super().train(turn)

        def plan(self, ledger, round_):
            declared = SimpleNamespace(members=[SimpleNamespace(samples=count) for count in rows or ()])
            return super().plan(declared if rows else ledger, round_)

    name = "fedavg" if kind is FedAvg else "bands"
    network = small_network(len(reputations), task={"mechanism": {"name": name}}, **options)
    for core in network.cores:
        core.state.mechanism = Scripted(kind.Parameters())
    return network


def learnt(network, member):
    """The shared model as the member last bought it, less the initial one."""
    state = network.cores[member].state
    return state.checkpoint.mechanism["shared"] - state.site.learner.initial.values


def band_numbers(network):
    return network.cores[0].state.site.layout.spread(torch.arange(BANDS))


def round_of(*trades):
    return Round(1, 1, {}, {}, {}, dict(enumerate(trades)))


@pytest.mark.parametrize("kind", [Bands, FedAvg])
@pytest.mark.parametrize(("step", "rows"), [(20.0, 100), (0.001, 400_000), (0.5, 400_000)])
def test_what_every_member_sends_comes_back(kind, step, rows):
    network = network_of(kind, steps=[step] * 4, rows=[rows] * 4, rounds=1)
    network.run()
    for member in range(4):
        assert (learnt(network, member) - step).abs().max() < 2e-7 * max(1, step)


def test_no_weight_exceeds_twice_the_third_largest():
    assert capped_weights({0: 10**9, 1: 30, 2: 10, 3: 5}) == {0: 20 / 55, 1: 20 / 55, 2: 10 / 55, 3: 5 / 55}
    assert capped_weights({0: 1, 1: 1, 2: 2}) == {0: 0.25, 1: 0.25, 2: 0.5}


def test_each_band_is_weighted_among_those_who_share_it_and_unsold_bands_stay_home():
    round_ = round_of(Trade(64, 40), Trade(64, 40), Trade(48, 30), Trade(16, 16))
    sum_ = shared_sum(round_, dict.fromkeys(range(4), 100))
    assert sum_.sellers[0] == sum_.sellers[2] == (1 / 4,) * 16 + (1 / 3,) * 24
    assert sum_.sellers[3] == (1 / 4,) * 16
    assert sum_.buyers == {0: 40, 1: 40, 2: 30, 3: 16}


def test_an_update_counts_by_rows_and_by_the_bands_it_was_trained_on():
    ledger = SimpleNamespace(members=[SimpleNamespace(samples=rows) for rows in (100, 100, 200, 80)])
    round_ = round_of(Trade(64, 64), Trade(64, 16), Trade(64, 4), Trade(64, 0))
    (sum_,) = Bands(Bands.Parameters()).plan(ledger, round_)
    assert [weights[0] * 21 for weights in sum_.sellers.values()] == pytest.approx([10, 5, 5, 1])


def test_a_member_that_shares_half_adds_to_half_and_gets_half():
    network = network_of(FedAvg, steps=[1.0, 1.0, 1.0, 5.0], sharing=(1, 1, 1, 0.5), rounds=1)
    network.run()
    half = band_numbers(network) < BANDS // 2
    assert torch.allclose(learnt(network, 0), torch.where(half, 2.0, 1.0))
    assert torch.allclose(learnt(network, 3), torch.where(half, 2.0, 0.0))


@pytest.mark.parametrize(("kind", "total"), [(FedAvg, 3), (Bands, 1 + 1 + (0.25 + 1))])
def test_only_bands_adds_momentum_and_its_export_has_none(kind, total):
    network = network_of(kind, steps=[1.0] * 4, rounds=3)
    network.run()
    assert torch.allclose(learnt(network, 0), torch.tensor(float(total)))
    beyond = models(network)[0] - network.cores[0].state.checkpoint.mechanism["shared"]
    assert beyond.abs().max() <= (0.3 + 1e-5 if kind is Bands else 0)  # a share of its own last step


@pytest.mark.parametrize("kind", [Bands, FedAvg])
def test_an_absent_member_is_up_to_date_after_one_purchase(kind):
    network = network_of(kind, rounds=5)
    seen = watch_rewards(network)
    network.run(keep_away(network, 3, leaves=2, returns=3))
    assert [3 in seen[number] for number in range(1, 6)] == [True, True, False, True, True]
    order = placement_of(network.cores[0].state.site.layout).swap if kind is Bands else lambda values: values
    for member in seen[4].values():
        order(member.opened)
    bought = order(band_numbers(network)) < network.chain.ledger.history[3].trades[3].bands
    assert bought.float().mean() > 0.9
    assert torch.equal(seen[4][3].opened[bought], seen[4][0].opened[bought])
    # Its stale copy neither held the others back nor gave it momentum.
    steps = torch.stack([member.trained - member.before for member in seen[4].values()])
    assert (seen[4][0].opened - seen[4][0].before - steps.mean(0)).abs().max() < 1e-3
    assert torch.equal(seen[4][3].after[bought], seen[4][3].opened[bought])


@pytest.fixture(scope="module")
def unequal():
    network = network_of(Bands, UNEQUAL, rounds=12, samples=240)
    seen = watch_rewards(network)
    network.run()
    return network, seen


def test_a_buyer_opens_a_prefix_of_the_one_sum_and_nothing_else(unequal):
    network, seen = unequal
    bands = [trade.bands for trade in network.chain.ledger.history[-1].trades.values()]
    assert bands == [64, 64, 37, 12]
    for member, count in enumerate(bands):
        assert torch.equal(seen[12][member].opened, seen[12][0].opened * (band_numbers(network) < count))


def test_every_band_makes_the_best_model_and_few_still_beat_training_alone(unequal):
    network, _ = unequal
    site = network.cores[0].state.site

    def accuracy(weights):
        return site.learner.evaluate(weights, site.holdout)["accuracy"]

    checkpoints = [core.state.checkpoint for core in network.cores]
    final = [accuracy(memory.best) for memory in checkpoints]
    assert min(final[:2]) > max(final[2:])
    assert all(score >= accuracy(memory.standalone) for score, memory in zip(final, checkpoints, strict=True))


def test_the_hooks_leave_their_arguments_alone(unequal):
    network, seen = unequal
    state, last = network.cores[2].state, network.chain.ledger.history[-1]
    turn, mechanism = state.turn(), state.mechanism
    trained, opened = mechanism.train(turn), seen[12][2].opened
    inputs = [turn.model.values, turn.standalone.values, turn.site.learner.initial.values]
    inputs += [trained.values, *turn.memory.values()]
    copies = [tensor.clone() for tensor in inputs]
    mechanism.offer(turn, trained)
    mechanism.contribute(turn, last, trained, 0, mechanism.plan(turn.ledger, last)[0])
    mechanism.personalise(turn)
    for ledger in (turn.ledger, replace(turn.ledger, settled=3)):
        mechanism.reward(
            replace(turn, ledger=ledger, memory=dict(turn.memory)), last, trained, {0: opened.clone()}
        )
    assert all(map(torch.equal, inputs, copies))


def test_the_terms_say_whether_the_probes_have_labels():
    experiment = small_experiment(3)
    samples = experiment.probes, replace(experiment.probes, targets=None), None
    task = experiment.task(made_up_accounts(3))
    assert [replace(experiment, probes=probes).terms(task).labelled for probes in samples] == [
        True,
        False,
        False,
    ]
