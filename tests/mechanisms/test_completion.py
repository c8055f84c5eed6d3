from types import SimpleNamespace

import pytest
import torch

from fairmesh.crypto.layout import Layout
from fairmesh.learning.learner import TensorSpec, Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.bands.completion import TO_EXPORT, complete, evenness
from fairmesh.mechanisms.shared_sum import Holdings
from fairmesh.protocol.ledger.state import BANDS


def site_with(targets, classes=tuple("abcd"), privacy=None):
    """A wide tensor and a narrow one, with initial values of 1."""
    tensors = TensorSpec("wide", (4, 3200)), TensorSpec("narrow", (80, 16))
    sizes = 12_800, 1280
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
    """How far each tensor has moved, with a quarter of the bands."""
    site, owned = site_with(targets), torch.arange(BANDS) < BANDS // 4
    standalone = Weights(site.learner.initial.values + alone, {})
    turn = SimpleNamespace(site=site, standalone=standalone, memory=Holdings(held=owned.long()))
    return (complete(turn, 1.0 + shared * site.layout.spread(owned), TO_EXPORT) - 1).split(site.learner.sizes)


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


@pytest.mark.parametrize("owned", [False, True])
def test_with_no_band_or_every_band_there_is_nothing_to_complete(owned):
    turn, shared = SimpleNamespace(memory=Holdings(held=torch.full([BANDS], int(owned)))), object()
    assert complete(turn, shared, TO_EXPORT) is shared
