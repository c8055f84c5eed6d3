import pytest
import torch
from pytest import approx

from benchmarks.mechanism_scenarios import training
from fairmesh.lab.baselines import federated_average
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.parts.books import normalised
from fairmesh.mechanisms.parts.weighting import Afl, Drfl, FedMgda, Qffl, Term
from tests.combinations import books, evidence, experiment, plain, run, same

LOSSES = [0.5, 1.0, 2.0]


def weights(part):
    return list(normalised(part.weigh(books([100, 200, 100], loss=LOSSES))).values())


def test_the_default_parts_are_plain_fedavg():
    result = plain()
    assert same(
        result.models[0], federated_average([core.state.site for core in result.simulator.cores]).values
    )


@pytest.mark.parametrize("part", [{"name": "qffl", "q": 0}, {"name": "term", "tilt": 0}])
def test_without_a_tilt_it_is_fedavg(part):
    assert same(
        run(on=experiment(split="dir:0.5"), weighting=part).models[0], plain(split="dir:0.5").models[0]
    )


@pytest.mark.parametrize("name", ["qffl", "term", "drfl", "afl"])
def test_the_worst_served_member_gains_weight_under_the_masks(name):
    result = run(on=experiment(split="dir:0.5"), weighting=name)
    losses, rows = result.last.claimed("loss"), normalised({m: result.last.rows(m) for m in range(4)})
    worst = max(losses, key=losses.get)
    assert normalised(result.last.weights)[worst] > (0.25 if name == "afl" else rows[worst])
    assert not result.last.judges
    assert not same(result.models[0], plain(split="dir:0.5").models[0])


def test_qffl_takes_the_papers_step():
    made = books([100] * 3, loss=LOSSES, curvature=[0.1, 0.2, 0.3])
    hs = [2 * loss * bend + loss**2 for loss, bend in zip(LOSSES, [0.1, 0.2, 0.3], strict=True)]
    part = Qffl(q=2)
    steps = [part.pace(made) * weight for weight in normalised(part.weigh(made)).values()]
    assert steps == approx([loss**2 / sum(hs) for loss in LOSSES])


def test_drfl_and_term_follow_the_loss():
    assert weights(Drfl()) == approx([1 / 9, 4 / 9, 4 / 9])
    assert weights(Term(tilt=1000)) == approx([0, 0, 1])
    assert weights(Term(tilt=-1000)) == approx([1, 0, 0])


def test_afl_moves_all_weight_to_the_worst():
    part, made = Afl(), books([100] * 3, loss=LOSSES)
    for _ in range(30):
        part.observe(made)
    assert part.weigh(made) == approx({0: 0, 1: 0, 2: 1}, abs=1e-9)


def test_no_weighting_makes_the_sum_one_members_update():
    result = run(on=experiment(split="dir:0.5"), weighting={"name": "term", "tilt": 1000})
    (shared,) = result.sums
    assert max(normalised(result.last.weights).values()) > 0.99
    assert max(weights[0] for weights in shared.sellers.values()) <= 0.5


def test_fedmgda_ignores_an_updates_length_and_harms_nobody():
    part, equal = FedMgda(freedom=1), dict.fromkeys(range(3), 1.0)
    step = part.combine(evidence([1, 0], [1, 0], [-0.8, 0.6]), equal)
    assert torch.allclose(step, part.combine(evidence([1, 0], [1000, 0], [-0.8, 0.6]), equal))
    assert step.tolist() == approx([0.1, 0.3], abs=1e-3)  # the plain mean would set the third member back


def test_fedmgda_survives_a_member_that_shouts():
    shouting = training(
        {0}, lambda honest, turn: Weights(turn.model.values.lerp(honest.train(turn).values, 100), {})
    )
    assert run(shouting, weighting="fedmgda").accuracies[1] > plain().accuracies[1] - 0.1
