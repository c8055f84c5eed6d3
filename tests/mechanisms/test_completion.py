from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from fairmesh.crypto.layout import Layout
from fairmesh.learning.learner import TensorSpec, Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.bands.completion import TO_EXPORT, complete, evenness, hedge
from fairmesh.protocol.ledger.state import BANDS
from tests.networks import small_network


def site_with(targets, classes=tuple("abcd"), privacy=None, probes=None, scale=1):
    """A wide tensor and a narrow one, with initial values of 1."""
    tensors = TensorSpec("wide", (4 * scale, 3200)), TensorSpec("narrow", (80 * scale, 16))
    sizes = 12_800 * scale, 1280 * scale
    learner = SimpleNamespace(
        schema=SimpleNamespace(classes=classes),
        privacy=privacy,
        tensors=tensors,
        sizes=sizes,
        initial=Weights(torch.ones(sum(sizes)), {}),
    )
    samples = Samples(torch.zeros(len(targets), 1), torch.tensor(targets))
    return SimpleNamespace(learner=learner, layout=Layout(sizes, 0), samples=samples, labelled_probes=probes)


def completed(targets, *, shared, alone, bands=BANDS // 4, cautious=False, **options):
    """How far each tensor has moved."""
    site, owned = site_with(targets, **options), torch.arange(BANDS) < bands
    model = Weights(1.0 + shared * site.layout.spread(owned), {})
    turn = SimpleNamespace(
        site=site, model=model, standalone=Weights(site.learner.initial.values + alone, {})
    )
    return (complete(turn, owned, TO_EXPORT, cautious=cautious).values - 1).split(site.learner.sizes)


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


def test_a_skewed_member_drops_its_standalone_model_only_if_it_has_bands_enough_and_can_check_the_result():
    def kept(targets=(0, 1) * 100, **changes):
        options = {"probes": object(), "scale": 10} | changes
        return float(completed(targets, shared=0, alone=1, **options)[1].mean())

    assert kept() < 0.02
    assert min(kept(probes=None), kept(cautious=True), kept(bands=3), kept(scale=1)) > 0.5
    assert kept((0, 1, 2, 3) * 50) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("owned", [False, True])
def test_with_no_band_or_every_band_there_is_nothing_to_complete(owned):
    turn = SimpleNamespace(model=object())
    assert complete(turn, torch.full([BANDS], owned), TO_EXPORT) is turn.model


def test_a_purchase_that_does_worse_on_labelled_probes_gives_way_to_the_standalone_model():
    network = small_network(3, rounds=8)
    network.run()
    turn = network.cores[0].state.turn()
    ruined = replace(turn.model, values=-3 * turn.model.values)
    assert hedge(turn, ruined) is turn.standalone
    assert hedge(replace(turn, standalone=ruined), turn.model) is turn.model
    assert torch.equal(hedge(replace(turn, standalone=ruined), ruined, turn.model).values, turn.model.values)
    assert hedge(replace(turn, site=replace(turn.site, probes=None)), ruined) is ruined
