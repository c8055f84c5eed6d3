"""On a real Ray cluster, which `connected` keeps on loopback."""

import os
from unittest.mock import patch

import pytest

from fairmesh.errors import FairmeshError
from fairmesh.lab import cluster
from fairmesh.lab.spreading import spread
from tests.networks import report_of, small_experiment

pytestmark = pytest.mark.xdist_group("ray")  # one cluster at a time


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ):
        yield


def model_files(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("model.safetensors")}


def test_simulate_gives_the_same_models_on_ray_with_the_default_mechanism_and_rounds(cli, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    options = ("simulate", "--peers", 4, "--samples", 240)
    assert cli(*options, "--out", here)[0] == 0
    assert cli(*options, "--out", there, "--ray", "local")[0] == 0
    assert report_of(here)["rounds_settled"] == 20
    assert len(model_files(here)) >= 4
    assert model_files(there) == model_files(here)
    assert report_of(there) == report_of(here)


def test_a_worker_gets_every_argument_and_reports_a_refusal():
    experiment = small_experiment()
    local, samples = experiment.learner, experiment.peers[0].samples

    def trained(learner, **options):
        return learner.train(learner.initial, samples, progress=0.5, seed=3, **options).to_bytes()

    variants = [{}, {"epochs": local.training.epochs + 1}, {"balanced": True}]
    expected = [trained(local, **options) for options in variants]
    assert len(set(expected)) == len(variants)
    with cluster.connected(cluster.LOCAL, "cpu") as workers:
        remote = spread(experiment, workers).learner
        assert [trained(remote, **options) for options in variants] == expected
        with pytest.raises(FairmeshError, match=r"^training takes at least one epoch"):
            trained(remote, epochs=0)
