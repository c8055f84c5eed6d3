from dataclasses import replace

import pytest
from pytest import approx

from benchmarks.mechanism_scenarios import corrupted, offering, poisoning, training
from fairmesh.errors import FairmeshError
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.parts.contribution.entropy import entropy_scores
from fairmesh.mechanisms.parts.contribution.geometry import Cosine, FoolsGold
from fairmesh.mechanisms.parts.contribution.shapley import exact_shapley, sampled_shapley
from fairmesh.mechanisms.settings import Sight
from tests.combinations import evidence, experiment, idle, plain, run


def worth(coalition):
    """0 and 1 are twins, and 3 adds nothing."""
    return 5 + len(coalition & {0, 1}) ** 2 + 3 * (2 in coalition and bool(coalition & {0, 1}))


def test_shapley_meets_its_axioms():
    values = exact_shapley(range(4), worth)
    assert values == approx({0: 2.5, 1: 2.5, 2: 2, 3: 0})
    assert sum(values.values()) == approx(worth({0, 1, 2, 3}) - worth(set()))


def test_sampling_shares_out_the_same_total_and_nears_the_exact_values():
    assert sum(sampled_shapley(range(4), worth, 3, seed=0).values()) == approx(7)
    assert sampled_shapley(range(4), worth, 2000, seed=0) == approx(exact_shapley(range(4), worth), abs=0.1)


@pytest.mark.parametrize(
    "name",
    ["shapley", "sampled-shapley", "one-round-index", "multi-round-index", "leave-one-out", "accuracy"],
)
def test_corrupted_labels_rank_last_and_count_for_less(name):
    result = run(corrupted({1}), contribution=name, weighting="reputation")
    assert min(result.last.scores, key=result.last.scores.get) == 1
    assert result.last.weights[1] < min(result.last.weights[member] for member in (0, 2, 3))


def test_deletion_scores_harm_as_influence():
    scores = run(poisoning({1}), contribution="deletion", reputation="total").last.scores
    assert min(scores.values()) > 0
    assert max(scores, key=scores.get) == 1


def test_stepwise_gives_nothing_for_no_update():
    result = run(idle(2), contribution="stepwise", reputation="total")
    assert result.last.reputation[2] == 0 < max(result.last.reputation.values())
    assert result.last.reputation[0] == approx(sum(books.scores.get(0, 0) for books in result.books))


def test_a_constant_indicator_has_no_entropy_weight():
    assert entropy_scores([{0: 7, 1: 7, 2: 7}, {0: 1, 1: 1, 2: 2}]) == approx({0: 0.25, 1: 0.25, 2: 0.5})


def test_entropy_weights_need_no_single_update():
    result = run(on=experiment(split="pow"), contribution="entropy", weighting="reputation")
    assert not result.last.judges
    assert sorted(result.last.weights, key=result.last.weights.get) == [0, 1, 2, 3]


def test_cosine_is_that_of_the_angle_to_the_mean():
    assert Cosine().measure(evidence([2, 0], [2, 2], [-1, -2])) == approx({0: 1, 1: 0.5**0.5, 2: -(0.2**0.5)})


def test_foolsgold_mutes_clones():
    rates = FoolsGold().measure(evidence([1, 1, 0, 0], [2, 2, 0, 0], [0, 0.1, 1, 0], [0, 0, 0.1, 1]))
    assert rates == {0: 0, 1: 0, 2: 1, 3: 1}
    assert FoolsGold().measure(evidence([1, 0], [1, 0], [1, 0])) == {0: 0, 1: 0, 2: 0}


def test_foolsgold_keeps_a_pair_of_sybils_out_of_the_model():
    sybils = training({0, 1}, lambda honest, turn: Weights(turn.model.values + 0.3, {}))
    result = run(sybils, on=experiment(5, split="dir:0.5"), contribution="foolsgold", weighting="score")
    assert [result.last.scores[member] > 0 for member in range(5)] == [False, False, True, True, True]
    assert result.accuracies[-1] > 0.3


@pytest.mark.parametrize("name", ["roni", "multi-krum", "outliers"])
def test_a_screen_keeps_poison_out_of_the_model(name):
    result = run(poisoning({1}), contribution=name, weighting="score")
    assert result.last.scores == {0: 1, 1: 0, 2: 1, 3: 1}
    assert result.accuracies[0] > plain().accuracies[0] - 0.1


def sketched(name):
    return {"contribution": {"name": name, "sketch": 256}, "weighting": "score"}


def test_krum_on_sketches_keeps_poison_out_of_a_masked_sum():
    result = run(poisoning({1}), **sketched("multi-krum"))
    assert result.simulator.cores[0].state.mechanism.sees == Sight.SHARED_SUM
    assert result.last.scores == {0: 1, 1: 0, 2: 1, 3: 1}
    (sum_,) = result.sums
    assert sum_.sellers[1][0] < 1e-5
    assert result.accuracies[0] > plain().accuracies[0] - 0.1


def test_foolsgold_on_sketches_mutes_a_pair_of_sybils():
    sybils = training({0, 1}, lambda honest, turn: Weights(turn.model.values + 0.3, {}))
    result = run(sybils, on=experiment(5, split="dir:0.5"), **sketched("foolsgold"))
    assert [result.last.scores[member] > 0 for member in range(5)] == [False, False, True, True, True]


def test_cosines_of_sketches_are_near_those_of_the_updates():
    exact = run(corrupted({1}), contribution="cosine", weighting="score").books[1].scores  # of round 1
    assert run(corrupted({1}), **sketched("cosine")).books[0].scores == approx(exact, abs=0.15)


@pytest.mark.parametrize("sketch", [[], [1.0], "text"])
def test_a_misshapen_sketch_is_a_rejection(sketch):
    garbled = offering({1}, lambda turn, offer: replace(offer, note=offer.note | {"sketch": sketch}))
    assert [score > 0 for score in run(garbled, **sketched("cosine")).last.scores.values()] == [1, 0, 1, 1]


def test_sketches_are_refused_beside_a_part_that_opens_single_updates():
    with pytest.raises(FairmeshError, match="a sketch would hide nothing"):
        run(**sketched("cosine") | {"weighting": "fedmgda", "reputation": "total"})
