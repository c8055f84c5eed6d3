from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from fairmesh.chain.opinions import SCALE
from fairmesh.chain.state import BANDS
from fairmesh.crypto.layout import Layout
from fairmesh.learning.learner import TensorSpec, Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.completion import complete, evenness, hedge, strictness, to_export, to_train
from tests.networks import small_network

QUARTER = torch.arange(BANDS) < BANDS // 4


def site_with(targets, classes=tuple("abcd"), privacy=None, units=4):
    """A wide tensor and a narrow one, with initial values of 1."""
    tensors, sizes = (TensorSpec("wide", (units, 3200)), TensorSpec("narrow", (80, 16))), (units * 3200, 1280)
    learner = SimpleNamespace(
        schema=SimpleNamespace(classes=classes),
        privacy=privacy,
        tensors=tensors,
        sizes=sizes,
        initial=Weights(torch.ones(sum(sizes)), {}),
    )
    samples = Samples(torch.zeros(len(targets), 1), torch.tensor(targets))
    return SimpleNamespace(learner=learner, layout=Layout(sizes, 0), samples=samples)


def completed(targets, *, shared, alone):
    """How far each tensor has moved, for a member with a quarter of the bands."""
    site = site_with(targets)
    model = Weights(1.0 + shared * site.layout.spread(QUARTER), {})
    turn = SimpleNamespace(
        site=site, model=model, standalone=Weights(site.learner.initial.values + alone, {})
    )
    return (complete(turn, QUARTER, 80).values - 1).split(site.learner.sizes)


def test_small_models_and_unlabelled_probes_make_a_gap_cost_less():
    assert strictness(100_000, labelled=True) == strictness(10**9, labelled=True) == SCALE
    assert strictness(10**9, labelled=False) < SCALE / 2
    assert 0 < strictness(1, labelled=True) < strictness(20_000, labelled=True) < SCALE / 10


def test_evenness_is_the_effective_share_of_classes():
    assert evenness(site_with([0, 1, 2, 3] * 500)) == 1
    assert evenness(site_with([0, 1] * 500)) == pytest.approx(0.5, abs=0.01)
    assert evenness(site_with([0, 1, 1, 3])) == 1  # too few rows to tell


def test_regression_and_private_training_count_no_classes():
    assert evenness(site_with([0.5] * 100, classes=None)) == 1
    assert evenness(site_with([0] * 100, privacy=object())) == 1


@pytest.mark.parametrize("targets", [[0, 1, 2, 3] * 50, [0] * 200])
def test_two_estimates_that_agree_are_blended_without_bias(targets):
    assert [float(part.mean()) for part in completed(targets, shared=2, alone=2)] == pytest.approx([2, 2])


def test_wide_tensors_and_skewed_members_trust_the_purchase_more():
    wide, narrow = (part.mean() for part in completed([0, 1, 2, 3] * 50, shared=1, alone=0))
    assert wide > 0.9
    assert narrow == pytest.approx(0.25)
    assert completed([0] * 200, shared=1, alone=0)[1].mean() > 0.5


def exported(turn, owned):
    return to_export(turn, owned, torch.ones(BANDS))


def standalone_share(finish, bands, *, units=32, probes=True):
    """How much of the wide tensor comes from the standalone model."""
    site = site_with([0, 1, 2, 3] * 50, units=units)
    site.labelled_probes, initial = probes, site.learner.initial
    turn = SimpleNamespace(site=site, model=initial, standalone=Weights(initial.values + 1, {}))
    return float(finish(turn, torch.arange(BANDS) < bands).values[0] - 1)


@pytest.mark.parametrize("finish", [to_train, exported])
def test_enough_bands_of_a_large_model_need_little_of_the_standalone_one(finish):
    assert standalone_share(finish, 12) < standalone_share(finish, 12, units=4) / 10


@pytest.mark.parametrize("finish", [to_train, exported])
def test_without_labelled_probes_a_member_leans_on_its_standalone_model(finish):
    assert standalone_share(finish, 12, probes=None) > 10 * standalone_share(finish, 12)


@pytest.mark.parametrize("owned", [False, True])
def test_with_no_band_or_every_band_there_is_nothing_to_complete(owned):
    turn = SimpleNamespace(model=object())
    assert complete(turn, torch.full([BANDS], owned), 80) is turn.model


def test_a_purchase_that_does_worse_on_labelled_probes_gives_way_to_the_standalone_model():
    network = small_network(3, rounds=8)
    network.run()
    turn = network.cores[0].state.turn()
    ruined = replace(turn.model, values=-3 * turn.model.values)
    assert hedge(turn, ruined) is turn.standalone
    assert hedge(replace(turn, standalone=ruined), turn.model) is turn.model
    assert hedge(replace(turn, site=replace(turn.site, probes=None)), ruined) is ruined
