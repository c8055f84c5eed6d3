"""The protocol core's conduct in rounds that don't go to plan."""

from dataclasses import replace

import pytest
import torch

from fairmesh.errors import FairmeshError
from fairmesh.explorer.views import view_phase
from fairmesh.learning.weights import Weights
from fairmesh.node.assembly import build_site
from fairmesh.protocol.core.messages import Ordered
from fairmesh.protocol.ledger.calls import Ready, Summed
from fairmesh.protocol.ledger.state import Exclusion, Outcome, Phase, Status
from tests.networks import small_experiment, small_network


def stop_after(network, member, kind):
    submit = network.submit

    def watch(actor, call):
        submit(actor, call)
        if actor == member and isinstance(call, kind):
            network.nodes[member].stopped = True

    network.submit = watch


def spoil_first_update(network, member, value):
    trainer = network.cores[member].state.mechanism.trainer
    train = trainer.train

    def spoiled(turn):
        trained = train(turn)
        if turn.ledger.round == 1:
            return Weights(trained.values.index_fill(0, torch.tensor(0), value), trained.buffers)
        return trained

    trainer.train = spoiled


@pytest.mark.parametrize(
    ("value", "reason", "words"),
    [(float("nan"), Exclusion.ABSTAINED, "bias is not finite"), (1e9, Exclusion.OUTSIZED, "256 times")],
)
def test_a_member_with_a_wild_update_sits_out_and_says_why(value, reason, words):
    network = small_network(4)
    spoil_first_update(network, 2, value)
    network.run()
    first, second = network.chain.ledger.history
    assert (first.excluded, list(first.trades)) == ({2: reason}, [0, 1, 3])
    assert list(second.trades) == [0, 1, 2, 3]
    assert words in network.cores[2].state.notice
    assert all(core.state.checkpoint.best.values.abs().max() < 10 for core in network.cores)


@pytest.mark.parametrize("last_call", [Ready, Summed])
def test_a_round_is_retried_without_a_peer_that_stops_in_the_middle(last_call):
    network = small_network(4)
    stop_after(network, 1, last_call)
    network.run()
    first, second = network.chain.ledger.history
    assert (first.outcome, first.attempt, list(first.trades)) == (Outcome.SETTLED, 2, [0, 2, 3])
    assert (second.outcome, second.attempt) == (Outcome.SETTLED, 1)
    assert network.cores[0].state.checkpoint.facts.trainings == 2 + 2  # the retry offered the same update


def test_a_run_that_can_settle_no_round_ends_with_an_error():
    network = small_network(3)
    trainer = network.cores[0].state.mechanism.trainer
    trainer.train = lambda turn: Weights(turn.model.values * float("inf"), {})
    with pytest.raises(FairmeshError, match="in a row were void"):
        network.run()


def test_two_of_three_wait_and_name_the_third():
    network = small_network(3)
    network.nodes[2].stopped = True
    third = network.chain.ledger.members[2].address
    with pytest.raises(FairmeshError, match=f"waits in vain for {third}"):
        network.run()
    assert view_phase(network.chain.ledger).awaited == [third]


def test_a_member_adds_to_no_sum_below_its_own_smallest_roster():
    network = small_network(4, rounds=1)
    state = network.cores[0].state
    state.choices = state.choices.model_copy(update={"min_roster": 5})
    senders, transfer = set(), network.transfer

    def record(member, action):
        if (payload := transfer(member, action)) is not None and action.topic.kind == "slice":
            senders.add(action.peer)
        return payload

    network.transfer = record
    network.run()
    assert senders == {1, 2, 3}
    assert list(network.chain.ledger.history[0].trades) == [1, 2, 3]
    assert "it needs 5" in state.notice


def test_a_summed_slice_comes_by_relay_when_its_owner_garbles_it():
    network = small_network(4, rounds=1)
    transfer, sources = network.transfer, set()

    def garble(member, action):
        payload = transfer(member, action)
        if payload and (member, action.topic.kind, action.topic.owner) == (0, "summed", 1):
            sources.add(action.peer)
            payload[0] ^= action.peer == 1
        return payload

    network.transfer = garble
    network.run()
    assert sources == {1, 2}
    assert network.chain.ledger.history[0].attempt == 1
    assert torch.equal(*(core.state.checkpoint.model.values for core in network.cores[:2]))


def test_only_a_member_that_buys_the_sum_is_asked_to_relay_it():
    network = small_network(5, sharing=[0.25, 0.25, 1, 1, 1])
    transfer, sources = network.transfer, set()

    def garble(member, action):
        payload = transfer(member, action)
        if (network.chain.ledger.round, member, action.topic[::2]) == (2, 4, ("summed", 3)):
            sources.add(action.peer)
            if payload:
                payload[0] ^= action.peer == 3
        return payload

    network.transfer = garble
    network.run()
    assert [trade.bands for trade in network.chain.ledger.history[1].trades.values()] == [0, 0, 64, 64, 64]
    assert sources == {2, 3}


def test_nobody_waits_for_a_paused_member_and_it_is_up_to_date_once_back():
    network, models = small_network(4, rounds=10), []  # enough for the absence to cost it no tier
    ledger, orders = network.chain.ledger, {1: "pause", 3: "resume"}

    def operate():
        if ledger.phase == Phase.SUMMING and (order := orders.pop(ledger.round, None)):
            network.nodes[0].handle(Ordered(order))
        if (ledger.phase, ledger.round) == (Phase.SUMMING, 5):
            models[:] = [node.saved.general.values for node in network.nodes[:2]]

    network.run(operate)
    assert [0 in ended.trades for ended in ledger.history[:4]] == [True, False, False, True]
    assert network.chain.now == 0
    assert torch.equal(*models)


def test_a_member_leaves_after_its_round_and_keeps_its_model():
    network = small_network(4, rounds=3)
    ledger, leaver = network.chain.ledger, network.cores[3]

    def operate():
        if ledger.phase == Phase.ACKING and not leaver.state.checkpoint.facts.leaving:
            network.nodes[3].handle(Ordered("leave"))

    network.run(operate)
    assert [3 in ended.trades for ended in ledger.history] == [True, False, False]
    assert (ledger.members[3].status, ledger.members[3].credits) == (Status.LEFT, 0)
    assert [record.round for record in leaver.state.checkpoint.facts.records] == [1]


def test_a_member_buys_no_more_than_it_shares():
    network = small_network(4, sharing=[0.3, 1, 1, 1])
    network.run()
    first, second = network.chain.ledger.history
    assert [trade.rows for trade in first.trades.values()] == [first.trades[0].rows] * 4
    assert [trade.bands for trade in second.trades.values()] == [0, 64, 64, 64]


def test_a_member_buys_no_more_bands_than_it_shares():
    network = small_network(4, rounds=1, sharing=[0.25, 1, 1, 1], task={"mechanism": {"name": "fedavg"}})
    network.run()
    assert [trade.bands for trade in network.chain.ledger.history[0].trades.values()] == [16, 64, 64, 64]


def test_private_probes_spend_their_budget_once():
    network = small_network(
        4, rounds=1, probes="private", task={"mechanism": {"name": "bands"}}, choices={"epsilon": 3.0}
    )
    network.run()
    assert [core.state.checkpoint.facts.probe_epsilon for core in network.cores] == [3.0] * 4
    assert len(set(network.chain.ledger.probes.values())) == 4


def test_a_member_with_no_rows_is_named():
    experiment = small_experiment(3, task={"mechanism": {"name": "bands"}})
    task = experiment.task([f"0x{number:040}" for number in (1, 2, 3)])
    empty = experiment.peers[0].samples.take(slice(0))
    with pytest.raises(FairmeshError, match="zurich has no rows"):
        build_site(task, experiment.learner, "zurich", empty, None, experiment.probes)
    with pytest.raises(FairmeshError, match="not the task's public sample"):
        other = replace(experiment.probes, inputs=experiment.probes.inputs.flip(0))
        build_site(task, experiment.learner, "zurich", experiment.peers[0].samples, None, other)


def test_void_rounds_slow_down_rather_than_flood_the_chain():
    network = small_network(3, choices={"min_roster": 4})
    with pytest.raises(FairmeshError, match="in a row were void"):
        network.run()
    assert network.chain.now >= 30
