import numpy as np
import pytest

from fairmesh.mechanisms.scoring import SCALE, Score, score

EXPELLED_BELOW = 100
SIZES = [(3, 2, 150), (4, 2, 2000), (3, 10, 150), (10, 10, 2000), (10, 40, 400), (100, 10, 150)]


def labeller(rng, truth, classes, accuracy):
    wrong = (truth + rng.integers(1, classes, len(truth))) % classes
    return np.where(rng.random(len(truth)) < accuracy, truth, wrong)


def panel(seed, accuracies, classes=10, probes=2000, prior=None):
    rng = np.random.default_rng(seed)
    truth = rng.choice(classes, probes, p=prior).astype(np.int16)
    return rng, truth, np.array([labeller(rng, truth, classes, a) for a in accuracies], np.int16)


def specialist(rng, truth, held, classes=10):
    """Right on the classes that it holds, and set in its ways on the others."""
    habit = rng.choice(held, classes)
    habit[held] = held
    return np.where(rng.random(len(truth)) < 0.95, habit[truth], rng.choice(held, len(truth)))


def beliefs(answers, classes=10, **known):
    return np.array([each.belief for each in score(np.asarray(answers, np.int16), classes, **known)])


@pytest.mark.parametrize("labelled", [False, True])
def test_a_point_of_accuracy_is_worth_a_hundred(labelled):
    accuracies = np.linspace(0.5, 0.95, 10)
    _, truth, answers = panel(0, accuracies, probes=5000)
    found = beliefs(answers, truth=truth if labelled else None)
    assert np.corrcoef(found, accuracies)[0, 1] > 0.99
    assert np.polyfit(accuracies, found, 1)[0] == pytest.approx(SCALE, rel=0.1)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(("members", "classes", "probes"), SIZES)
def test_guesses_and_constants_earn_nothing(members, classes, probes, labelled):
    for seed in range(10):
        rng, truth, answers = panel(seed, [0.85] * members, classes, probes)
        answers[0] = rng.integers(classes, size=probes) if seed % 2 else 1
        found = beliefs(answers, classes, truth=truth if labelled else None)
        assert found[0] == 0
        assert found[1:].min() > EXPELLED_BELOW


@pytest.mark.parametrize("labelled", [False, True])
def test_leaning_to_the_common_class_earns_nothing(labelled):
    rng, truth, answers = panel(0, [0.85] * 6, classes=2, prior=[0.88, 0.12])
    answers[0] = 0
    answers[1] = rng.random(len(truth)) < 0.05
    found = beliefs(answers, 2, truth=truth if labelled else None)
    assert not found[:2].any()
    assert found[2:].min() > 1000


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("plot", ["same guesses", "flipped labels"])
def test_two_colluders_of_ten_earn_nothing(classes, plot):
    for seed in range(10):
        rng, truth, answers = panel(seed, [0.7] * 10, classes)
        answers[:2] = (
            rng.integers(classes, size=len(truth)) if plot == "same guesses" else classes - 1 - truth
        )
        found = beliefs(answers, classes)
        assert not found[:2].any()
        assert found[2:].min() > 1000


def test_colluders_cannot_expel_members_that_the_probes_leave_untested():
    answers = np.random.default_rng(0).integers(10, size=(10, 500))
    answers[1] = answers[0]
    assert beliefs(answers)[2:].min() > EXPELLED_BELOW


def test_belief_rises_with_the_classes_that_a_member_knows():
    rng, truth, _ = panel(0, [])
    found = beliefs([specialist(rng, truth, np.arange(count)) for count in range(1, 11)])
    assert found[0] == 0
    assert found[1] > EXPELLED_BELOW
    assert (np.diff(found[:9]) > 0).all()
    assert found[9] == found.max()


@pytest.mark.parametrize("labelled", [False, True])
def test_two_classes_of_ten_suffice_on_few_probes(labelled):
    for seed in range(10):
        rng, truth, answers = panel(seed, [0.9] * 10, probes=200)
        answers[0] = specialist(rng, truth, [3, 7])
        assert beliefs(answers, truth=truth if labelled else None)[0] > EXPELLED_BELOW


@pytest.mark.parametrize(
    "holdings",
    [
        [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]],
        [[first, (first + 1) % 10] for first in range(10)],
        [list(range(8))] * 4 + [[8, 9]],
    ],
)
def test_members_with_unshared_classes_stay_and_a_guesser_goes(holdings):
    rng, truth, _ = panel(0, [])
    found = beliefs([*(specialist(rng, truth, held) for held in holdings), rng.integers(10, size=len(truth))])
    assert found[:-1].min() > EXPELLED_BELOW
    assert found[-1] == 0


@pytest.mark.parametrize(("members", "classes", "probes"), SIZES)
def test_equals_get_one_belief(members, classes, probes):
    panels = [panel(seed, [0.85] * members, classes, probes)[2] for seed in range(10)]
    assert sum(len(set(beliefs(answers, classes))) == 1 for answers in panels) >= 9


def test_a_weak_member_leaves_the_others_equal():
    found = beliefs(panel(0, [0.4] + [0.85] * 9, probes=200)[2])
    assert EXPELLED_BELOW < found[0] < found[1] - 3000
    assert len(set(found[1:])) == 1


@pytest.mark.parametrize("spread", [1, 10])
def test_answers_without_information_leave_everyone_equal(spread):
    found = beliefs(np.random.default_rng(0).integers(spread, size=(6, 500)))
    assert len(set(found)) == 1
    assert found[0] > EXPELLED_BELOW


def test_small_differences_on_poor_synthetic_probes_are_not_believed():
    answers = panel(0, np.linspace(0.4, 0.5, 10), probes=10_000)[2]
    assert len(set(beliefs(answers))) > 1
    assert len(set(beliefs(answers, publishers=np.arange(10_000) % 10))) == 1


def test_answers_on_own_probes_do_not_count():
    _, _, answers = panel(0, np.linspace(0.6, 0.9, 5))
    publishers = np.arange(2000) % 5
    changed = np.where(publishers == np.arange(5)[:, None], 3, answers)
    assert (beliefs(answers, publishers=publishers) == beliefs(changed, publishers=publishers)).all()


def test_publishing_junk_gives_no_advantage():
    rng, _, answers = panel(0, [0.9] * 5, probes=5000)
    publishers = np.arange(5000) % 5
    answers[:, publishers == 0] = rng.integers(10, size=(5, 1000))
    assert np.ptp(beliefs(answers, publishers=publishers)) < 250


def test_lacking_one_publisher_costs_nothing():
    _, _, answers = panel(0, [0.85] * 6)
    publishers = np.arange(2000) % 6
    answers[0, publishers == 3] = -1
    assert len(set(beliefs(answers, publishers=publishers))) == 1


@pytest.mark.parametrize("publishers", [None, np.arange(2000) % 6])
def test_skipping_hard_probes_gains_nothing(publishers):
    _, truth, answers = panel(0, [0.6] + [0.9] * 5)
    honest = beliefs(answers, publishers=publishers)[0]
    answers[0, answers[0] != truth] = -1
    assert beliefs(answers, publishers=publishers)[0] <= honest + 100


def test_silence_and_nonsense_leave_all_uncertain():
    _, _, answers = panel(0, [0.85] * 5)
    answers[0], answers[1] = -1, 10
    assert score(answers, 10)[:2] == [Score(0, 0)] * 2
    assert score(np.full((3, 150), -1, np.int16), 2) == [Score(0, 0)] * 3


def test_scores_are_valid_opinions_whatever_the_answers():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        members, classes, probes = rng.integers(1, 7), rng.integers(2, 5), rng.integers(1, 200)
        _, truth, answers = panel(seed, rng.choice([0, 0.5, 0.9, 1], members), classes, probes)
        answers[rng.random(answers.shape) < rng.choice([0, 0.5, 1], (members, 1))] = -1
        publishers = rng.integers(-1, rng.integers(members + 1), probes) if seed % 3 else None
        with np.errstate(all="raise"):
            scores = score(answers, classes, truth=truth if seed % 2 else None, publishers=publishers)
        for each in scores:
            assert type(each.belief) is type(each.disbelief) is int
            assert min(each.belief, each.disbelief, SCALE - each.belief - each.disbelief) >= 0
