import json
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Learner, Weights
from fairmesh.learning.recipe import Recipe
from fairmesh.mechanisms.fedsac import FedSacParameters, allocation
from fairmesh.mechanisms.fedsac.neurons import MAX_NEURONS, Neurons
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.twin.rounds import MAX_NOTE_BYTES
from tests.mechanisms.watching import admit_late, keep_away, models, network_for, rated, watch_rewards
from tests.networks import small_experiment

MODELS = [{"hidden": [12, 6]}, {"name": "cnn", "hidden": [6]}]


def uneven(parameters=None, **options):
    """Reputations rise with the member's number."""
    return rated(network_for("fedsac", parameters, **options), (4000, 5500, 7000, 8500))


def ranked(ended):
    return sorted(ended.trades, key=ended.reputations.get)


def mask_of(network, ended, member):
    state = network.cores[member].state
    neurons, beta = Neurons(state.site.learner), FedSacParameters().beta
    return allocation.bought_mask(state.ledger, ended, member, neurons, beta)


def with_note(ended, member, **note):
    offer = replace(ended.offers[member], note=json.dumps(note).encode())
    return replace(ended, offers=ended.offers | {member: offer})


@pytest.mark.parametrize("model", MODELS)
def test_a_mask_silences_exactly_the_neurons_left_out_and_importance_measures_that(model):
    experiment = small_experiment(task={"model": model})
    learner, rows = experiment.learner, experiment.peers[0].samples
    neurons, weights = Neurons(learner), learner.train_alone(rows, rounds=1, seed=0)
    kept = np.arange(neurons.count) % 3 > 0
    cut = Weights(weights.values * neurons.mask(kept), {})

    module = learner.recipe.model(learner.schema)
    module.load_state_dict(learner.state_dict(weights))
    gates = torch.from_numpy(kept).split(neurons.widths)
    for relu, gate in zip((layer for layer in module if isinstance(layer, nn.ReLU)), gates, strict=True):
        relu.register_forward_hook(lambda _, __, out, gate=gate: (out.movedim(1, -1) * gate).movedim(-1, 1))
    gated = Learner(learner.schema, Recipe(lambda _: module), learner.training, 0)
    torch.testing.assert_close(learner.outputs(cut, rows.inputs), gated.outputs(weights, rows.inputs))

    alone = ~np.eye(neurons.count, dtype=bool)[: neurons.widths[0]]
    losses = [learner.loss(Weights(weights.values * neurons.mask(rest), {}), rows) for rest in alone]
    rises = (np.array(losses) - learner.loss(weights, rows)).clip(0)
    assert neurons.importance(weights, rows)[: len(rises)] == pytest.approx(
        65535 * rises / rises.max(), abs=1
    )


def test_a_share_keeps_the_least_important_neurons_and_one_in_each_layer():
    neurons = Neurons(small_experiment(task={"model": {"hidden": [4, 2]}}).learner)
    importance = np.array([399, 99, 299, 199, 0, 0])
    assert neurons.keep(importance, 0).tolist() == [0, 1, 0, 0, 1, 0]
    assert neurons.keep(importance, 3000).tolist() == [0, 1, 0, 1, 1, 0]
    assert neurons.keep(importance, 6000).tolist() == [0, 1, 1, 1, 1, 1]
    assert neurons.keep(importance, SCALE).all()


def test_a_share_falls_exponentially_with_the_gap_to_the_best():
    ended = SimpleNamespace(reputations={0: 8000, 1: 7000})
    assert [allocation.share(ended, member, 10) for member in (0, 1)] == [SCALE, 3678]


@pytest.mark.parametrize("model", MODELS)
def test_a_member_opens_only_its_part_of_the_frequency_weighted_mean(model):
    network = uneven({"refresh": 2}, rounds=3, task={"model": model})
    seen = watch_rewards(network)
    network.run()
    history, held = network.chain.ledger.history, dict.fromkeys(range(4), 1)
    for ended in history:
        views, masks = seen[ended.number], {m: mask_of(network, ended, m) for m in ranked(ended)}
        mean = sum(view.trained for view in views.values()) / sum(held.values())
        for member, view in views.items():
            assert not view.opened[~masks[member]].any()
            torch.testing.assert_close(view.after, mean * masks[member])
        nested = list(masks.values())
        assert all((small <= large).all() for small, large in pairwise(nested))
        assert nested[-1].all()
        assert not nested[0].all()
        held = {member: mask.int() for member, mask in masks.items()}
    neurons = Neurons(network.cores[0].state.site.learner)
    assert [allocation.published(ended, neurons) is not None for ended in history] == [True, False, True]


def test_the_best_member_is_away_and_comes_back_without_undoing_the_others_work():
    network = uneven(rounds=4)
    seen = watch_rewards(network)
    network.run(keep_away(network, 3, leaves=1, returns=3))
    history = network.chain.ledger.history
    assert [3 in ended.trades for ended in history] == [True, False, False, True]
    last, second = seen[4], 2
    masks = {member: mask_of(network, history[3], member) for member in last}
    step = sum(view.trained - view.before for view in last.values()) / sum(m.int() for m in masks.values())
    torch.testing.assert_close(
        last[3].after, torch.where(masks[second], last[second].before, last[3].before) + step
    )


def test_weights_whose_only_holder_has_gone_start_again():
    network = uneven(rounds=2)
    seen, ledger, away = (
        watch_rewards(network),
        network.chain.ledger,
        keep_away(network, 3, leaves=1, returns=9),
    )

    def demote():
        away()
        if ledger.settled == 1:
            ledger.members[3].reputation = 0

    network.run(demote)
    heir = 2
    lost, initial = ~mask_of(network, ledger.history[0], heir), network.cores[0].state.site.learner.initial
    assert lost.any()
    assert torch.equal(seen[2][heir].after[lost], initial.values[lost])


def test_a_late_member_gets_the_current_model_and_runs_repeat_exactly():
    results = []
    for _ in range(2):
        network, admit = admit_late("fedsac", rounds=3)
        seen = watch_rewards(network)
        network.run(admit)
        history = network.chain.ledger.history
        assert [4 in ended.trades for ended in history] == [False, True, True]
        whole = seen[2][ranked(history[1])[-1]].after
        assert torch.equal(seen[2][4].after, whole * mask_of(network, history[1], 4))
        results.append(torch.stack(models(network)))
    assert torch.equal(*results)
    assert allocation.held_round(network.chain.ledger, with_note(history[2], 4, held=1), 4) == 0


@pytest.mark.parametrize("probes", [None, "private"])
def test_importance_comes_from_probes_and_only_the_best_members_word_counts(probes, monkeypatch):
    measured, importance = [], Neurons.importance
    monkeypatch.setattr(Neurons, "importance", lambda *given: measured.append(given[2]) or importance(*given))
    network = uneven(rounds=1, probes=probes)
    network.run()
    (ended,), site = network.chain.ledger.history, network.cores[0].state.site
    private = {row.numpy().tobytes() for core in network.cores for row in core.state.site.samples.inputs}
    assert measured
    assert not any(row.numpy().tobytes() in private for rows in measured for row in rows.inputs)

    best, other = 3, 0
    packed, neurons = json.loads(ended.offers[best].note)["importance"], Neurons(site.learner)
    assert allocation.published(ended, neurons) is not None
    for spoiled in ("AAAA", "not base64", 7):
        forged = with_note(with_note(ended, best, importance=spoiled), other, importance=packed)
        assert allocation.published(forged, neurons) is None


def test_the_largest_models_importance_fits_in_a_note():
    assert len('{"held":100000,"importance":""}') + 4 * -(-2 * MAX_NEURONS // 3) <= MAX_NOTE_BYTES


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"task": {"model": {"name": "linear"}}}, "this model has 0"),
        ({"task": {"model": {"hidden": [3001]}}}, "this model has 3,001"),
        ({"sharing": [0.5, 1, 1, 1]}, "no sharing levels"),
    ],
)
def test_what_cannot_be_cut_is_refused(options, words):
    with pytest.raises(FairmeshError, match=words):
        network_for("fedsac", **options).run()


def test_a_members_own_model_is_refused():
    learner = small_experiment().learner
    own = Recipe(lambda schema: nn.Sequential(nn.Flatten(), nn.Linear(64, 10)))
    with pytest.raises(FairmeshError, match="only the built-in mlp and cnn"):
        Neurons(Learner(learner.schema, own, learner.training, 0))
