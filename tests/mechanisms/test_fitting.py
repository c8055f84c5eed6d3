from dataclasses import replace

import pytest
import torch

from fairmesh.lab.experiment import prepare
from fairmesh.lab.scenario import Scenario
from fairmesh.lab.simulator import in_memory
from fairmesh.mechanisms.fitting import Fitter, candidates, choose
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import Outline
from tests.networks import small_experiment, small_network


@pytest.fixture(scope="module")
def turn():
    network = small_network(3, rounds=8, samples=1200)
    network.run()
    return network.cores[0].state.turn()


def scaled(weights, factor):
    return replace(weights, values=weights.values * factor)


def test_training_validation_and_hold_out_rows_are_apart(tmp_path):
    values = torch.randn(400, 2, generator=torch.Generator().manual_seed(0)).tolist()
    lines = [f"{a},{b},{int(a > 0)}" for a, b in values]
    sites = []
    for name, own in {"whole": lines, "shorter and reversed": lines[:0:-1]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["a,b,y", *own]))
        data = [str(tmp_path / f"{name}.csv"), *[str(tmp_path / "whole.csv")] * 2]
        experiment = prepare(Scenario(peers=3, data=data), Outline(), Choices())
        site = in_memory(experiment)[0].cores[0].state.site
        sites.append(
            [set(map(tuple, rows.inputs.tolist())) for rows in (site.samples, site.validation, site.holdout)]
        )
    assert sum(map(len, sites[0])) == len(set.union(*sites[0])) == 400
    assert [len(rows) / 400 for rows in sites[0]] == pytest.approx([0.7, 0.1, 0.2], abs=0.07)
    assert sum(len(before ^ after) for before, after in zip(*sites, strict=True)) == 1


@pytest.mark.parametrize("factor", [-1, float("nan")])
def test_a_spoilt_general_model_gives_way_to_the_standalone_one(turn, factor):
    finish = Fitter().finish(turn, scaled(turn.standalone, factor))
    assert finish.choice == "standalone" and finish.fitted is turn.standalone


def test_a_diverged_model_is_never_chosen_even_with_no_validation_rows(turn):
    finish = Fitter().finish(
        replace(turn, site=replace(turn.site, validation=None)), scaled(turn.model, float("nan"))
    )
    assert finish.choice == "standalone"


def test_the_hold_out_has_no_say(turn):
    blind = replace(turn, site=replace(turn.site, holdout=None))
    seeing, unseeing = (Fitter().finish(each, turn.model) for each in (turn, blind))
    assert torch.equal(seeing.fitted.values, unseeing.fitted.values)


def test_it_takes_clear_evidence_to_move_from_the_first_model(turn):
    learner, rows = turn.site.learner, turn.site.validation
    models = {"untrained": learner.initial, "trained": turn.model}
    right = learner.outputs(turn.model, rows.inputs).argmax(1) == rows.targets
    wrong = learner.outputs(learner.initial, rows.inputs).argmax(1) != rows.targets
    telling = (right & wrong).nonzero()[:, 0]
    assert choose(learner, models, rows) == "trained"
    assert choose(learner, models, rows.take(telling[:1])) == "untrained"


def test_a_bolder_model_that_is_right_as_often_is_not_dropped_for_its_loss(turn):
    learner, rows = turn.site.learner, turn.site.samples
    rows = replace(rows, targets=torch.where(torch.arange(len(rows)) % 4 == 0, 0, rows.targets))
    models = {"bold": scaled(turn.model, 3), "timid": turn.model}
    assert learner.loss(models["bold"], rows) > 2 * learner.loss(models["timid"], rows)
    assert choose(learner, models, rows) == "bold"


def test_there_is_no_blend_across_a_ridge(turn):
    other = small_experiment(3, task={"seed": 7}).learner.train_alone(turn.site.samples, rounds=8, seed=0)
    assert next(iter(candidates(turn.site, turn.model, turn.standalone))) == "blend"
    assert list(candidates(turn.site, other, turn.standalone)) == ["general", "tuned", "standalone"]
