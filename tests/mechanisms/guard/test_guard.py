"""Whole networks, with and without cheats."""

from dataclasses import replace
from statistics import mean

import pytest
import torch

from fairmesh.lab.simulator import build_core, in_memory
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.bands.mechanism import Bands
from fairmesh.mechanisms.guard import checks
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.ledger.state import Phase, Status
from tests.mechanisms.watching import keep_away, models
from tests.networks import small_experiment, small_network

BRISK = {"training": {"learning_rate": 0.3}}


def run(experiment):
    network, _ = in_memory(experiment)
    network.run()
    return network


def out_of(network):
    return [m for m, member in enumerate(network.chain.ledger.members) if member.status != Status.TRUSTED]


def honest_score(experiment, network):
    honest = [core for core, peer in zip(network.cores, experiment.peers, strict=True) if not peer.cheat]
    learner = experiment.learner
    return mean(
        learner.evaluate(core.state.checkpoint.best, experiment.test)[learner.metric] for core in honest
    )


def inquiry_of(network, member=0):
    return network.cores[member].state.mechanism._docket.latest(network.chain.ledger)


def unguarded(network):
    for core in network.cores:
        core.state.mechanism = Bands(core.state.mechanism.parameters)
    return network


def same_models(one, other):
    return all(map(torch.equal, models(one), models(other)))


@pytest.mark.parametrize("kind", ["label-flip", "noise", "sign-flip", "corrupt"])
def test_a_poisoner_is_dismissed_and_the_rest_do_as_well_as_without_it(kind):
    experiment = small_experiment(4, rounds=10, cheats=[kind], task=BRISK, samples=800)
    network = run(experiment)
    assert out_of(network) == experiment.accomplices
    assert network.chain.ledger.members[experiment.accomplices[0]].status == Status.DISMISSED
    without = replace(experiment, peers=tuple(peer for peer in experiment.peers if not peer.cheat))
    assert honest_score(experiment, network) > honest_score(without, run(without)) - 0.02 > 0.85


@pytest.mark.parametrize("kind", ["label-flip", "noise", "sign-flip"])
def test_a_poisoner_with_few_rows_is_dismissed_too(kind):
    experiment = small_experiment(5, rounds=16, cheats=[kind], task=BRISK, samples=1000)
    peers = [replace(p, samples=p.samples.take(slice(64))) if p.cheat else p for p in experiment.peers]
    assert out_of(run(replace(experiment, peers=tuple(peers)))) == experiment.accomplices


def test_poison_is_found_on_a_members_own_rows_when_probes_have_no_labels():
    experiment = small_experiment(4, rounds=8, cheats=["sign-flip"], task=BRISK, samples=800)
    unlabelled = replace(experiment, probes=replace(experiment.probes, targets=None))
    assert out_of(run(unlabelled)) == experiment.accomplices


def test_poison_is_found_in_a_regression_on_a_table(tmp_path):
    inputs = torch.randn(900, 4, generator=torch.Generator().manual_seed(0))
    rows = torch.column_stack([inputs, inputs @ torch.tensor([1.0, -2.0, 0.5, 0.0])]).tolist()
    (tmp_path / "rows.csv").write_text(
        "\n".join(["a,b,c,d,label", *(",".join(map(str, row)) for row in rows)])
    )
    experiment = small_experiment(4, rounds=10, cheats=["label-flip"], data=[str(tmp_path / "rows.csv")])
    network = run(experiment)
    assert out_of(network) == experiment.accomplices
    assert honest_score(experiment, network) > 0.95


def test_poison_in_the_last_round_reaches_no_exported_model():
    network = small_network(4, rounds=3, task=BRISK)
    mechanism, before = network.cores[3].state.mechanism, {}
    train = mechanism.train

    def poison_last(turn):
        trained = train(turn)
        if turn.ledger.round < 3:
            return trained
        return replace(trained, values=torch.lerp(turn.model.values, trained.values, -4))

    def observe():
        if network.chain.ledger.phase == Phase.SUMMING:
            before.update(enumerate(models(network)))

    mechanism.train = poison_last
    network.run(observe)
    assert all(torch.equal(models(network)[member], before[member]) for member in range(3))


def test_members_that_never_got_a_clean_sum_export_their_standalone_models():
    experiment = small_experiment(3, rounds=3, cheats=["noise"])
    network = run(experiment)
    for member in {0, 1, 2} - set(experiment.accomplices):
        memory = network.cores[member].state.checkpoint
        assert memory.best is memory.standalone


@pytest.mark.parametrize("split", ["pow", "dir:0.5"])
def test_the_guard_changes_nothing_in_an_honest_run_even_if_one_member_doubts(split):
    guarded, plain = (
        small_network(4, rounds=4, split=split),
        unguarded(small_network(4, rounds=4, split=split)),
    )
    guarded.cores[1].state.mechanism.inspect = lambda turn, round_, *_: 3.0 if round_.number < 4 else 0.0
    guarded.run()
    plain.run()
    # A doubter declares the larger of two magnitudes, which can coarsen the fixed-point rounding.
    assert (torch.stack(models(guarded)) - torch.stack(models(plain))).abs().max() < 1e-6


def test_members_with_two_classes_or_few_rows_raise_no_alarm():
    experiment = small_experiment(6, rounds=6, task=BRISK, samples=1000)
    narrow, small, *rest = experiment.peers
    two = narrow.samples.take((narrow.samples.targets < 2).nonzero()[:, 0].repeat(5))
    peers = (replace(narrow, samples=two), replace(small, samples=small.samples.take(slice(25))), *rest)
    network = run(replace(experiment, peers=peers))
    assert (out_of(network), inquiry_of(network).refused) == ([], set())


@pytest.mark.parametrize("seed", range(4))
def test_a_member_with_two_classes_catches_up_after_an_absence_though_sums_raise_its_own_loss(seed):
    experiment = small_experiment(5, rounds=10, task=BRISK | {"seed": seed}, samples=1000)
    narrow, *rest = experiment.peers
    two = narrow.samples.take((narrow.samples.targets < 2).nonzero()[:, 0])
    unlabelled = replace(experiment.probes, targets=None)
    network, _ = in_memory(
        replace(experiment, peers=(replace(narrow, samples=two), *rest), probes=unlabelled)
    )
    network.run(keep_away(network, 0, leaves=2, returns=8))
    assert network.cores[0].state.turn().memory["held"].max() == 10


def test_a_member_that_missed_the_verdict_carries_no_poison_back():
    network = small_network(5, rounds=7, task=BRISK)
    poisoner, ledger = network.cores[4].state.mechanism, network.chain.ledger
    train = poisoner.train
    poisoner.train = lambda turn: train(replace(turn, model=turn.standalone) if ledger.round == 2 else turn)
    for core in network.cores:  # only the member that leaves is taken in
        core.state.mechanism.inspect = lambda turn, round_, *_: 3.0 * (round_.number == 2 and turn.me != 1)
    held, away = {}, keep_away(network, 1, leaves=2, returns=3)

    def observe():
        away()
        if ledger.sealed and 1 in ledger.sealed.trades:
            held[ledger.round] = ledger.sealed.offers[1].note

    network.run(observe)
    assert 3 not in held
    assert b'"held":[1,' in held[min(number for number in held if number > 2)]


def test_restarts_during_an_inquiry_change_no_bit():
    experiment = small_experiment(4, rounds=7, cheats=["sign-flip"], task=BRISK)
    (network, task), restarted = in_memory(experiment), set()

    def restart():
        ledger = network.chain.ledger
        if ledger.phase == Phase.SUMMING and ledger.round not in restarted:
            restarted.add(ledger.round)
            for member, core in enumerate(network.cores):
                state = core.state
                state.mechanism = build_core(
                    experiment, task, network.chain, member, state.checkpoint
                ).state.mechanism

    network.run(restart)
    assert len(restarted) == 7
    assert same_models(network, run(experiment))


def test_no_test_takes_a_member_below_its_own_smallest_roster():
    experiment = small_experiment(5, rounds=4, cheats=["noise"])
    network, _ = in_memory(experiment)
    cautious = max({3, 4} - set(experiment.accomplices))
    state, ledger, sizes = network.cores[cautious].state, network.chain.ledger, set()
    state.choices = state.choices.model_copy(update={"min_roster": 4})
    contribute = state.mechanism.contribute

    def record(turn, round_, trained, index, sum_):
        sizes.add(len(sum_.sellers))
        return contribute(turn, round_, trained, index, sum_)

    state.mechanism.contribute = record
    network.run()
    assert sizes == {5}
    assert any(cautious not in ended.trades for ended in ledger.history)


def test_private_training_keeps_a_members_rows_out_of_its_grade():
    site = small_network(3, choices={"train_epsilon": 4.0}).cores[0].state.site
    assert checks.rows_for(replace(site, probes=None), 1) is None
    assert checks.rows_for(replace(site, samples=Samples(site.samples.inputs, site.samples.targets * 0)), 1)


def test_liars_get_nobody_expelled_and_change_no_model():
    lied_to, honest = small_network(5, rounds=3, cheats=["liar"] * 2), small_network(5, rounds=3)
    lied_to.run()
    honest.run()
    assert (out_of(lied_to), inquiry_of(lied_to).refused) == ([], set())
    assert all(len(ended.trades) == 5 for ended in lied_to.chain.ledger.history)


class _CorruptAdder(Core):
    """Spoils the slice that it adds up, and posts the hash of that."""

    def step(self, *events):
        actions = super().step(*events)
        if exchange := self.state.exchange:
            digests = type(exchange).digests
            exchange.digests = lambda: (exchange._summed[0, self.state.me].fill(1 << 31), digests(exchange))[
                1
            ]
        return actions


def test_a_member_that_spoils_the_slice_it_adds_up_is_dismissed():
    network = small_network(4, rounds=10)
    network.cores[0] = _CorruptAdder(network.cores[0].state)  # everyone buys the first slice
    network.run()
    assert out_of(network) == [0]
