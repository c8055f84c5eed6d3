from dataclasses import replace

import numpy as np
import pytest
import torch

from fairmesh.lab.simulator import in_memory
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.match.fingerprint import FingerprintScorer, assess
from fairmesh.mechanisms.match.parameters import MatchParameters
from fairmesh.mechanisms.sketch import count_sketch, sketch_size
from fairmesh.protocol.ledger.opinions import SCALE, Opinion
from fairmesh.protocol.ledger.state import Status
from fairmesh.protocol.ledger.twin import match
from tests.networks import small_experiment, small_network

PARAMETERS = MatchParameters()


def prints_of(rows, numbers=256, rows_per_signal=200):
    """One direction that all share, under noise that falls with the rows. No rows is noise alone."""
    random = np.random.default_rng(0)
    shared, *noise = random.normal(size=(1 + len(rows), numbers))
    prints = np.sqrt(np.array(rows) / rows_per_signal)[:, None] * shared + noise
    return prints / np.linalg.norm(prints, axis=1, keepdims=True)


def run_with(experiment, member, change):
    peers = list(experiment.peers)
    peers[member] = replace(peers[member], samples=change(peers[member].samples))
    network, _ = in_memory(replace(experiment, peers=tuple(peers)))
    network.run()
    return network.chain.ledger


def test_a_sketch_is_linear_keeps_lengths_and_depends_on_its_seed():
    first, second = torch.randn(2, 2**20 + 999, generator=torch.Generator().manual_seed(0))
    sketches = [count_sketch(values, 1024, b"a") for values in (first, second, first + 2 * second)]
    assert np.allclose(sketches[0] + 2 * sketches[1], sketches[2], atol=1e-3)
    assert np.linalg.norm(sketches[0]) == pytest.approx(float(first.norm()), rel=0.1)
    assert abs(np.corrcoef(sketches[0], count_sketch(first, 1024, b"b"))[0, 1]) < 0.15


@pytest.mark.parametrize(("parameters", "size"), [(10**6, 256), (800, 100), (3, 1)])
def test_a_sketch_is_far_shorter_than_the_model(parameters, size):
    assert sketch_size(parameters, 256) == size


def test_true_claims_are_believed_and_an_inflated_one_is_cut_to_what_it_shows():
    rows = [1000, 800, 500, 300, 60]
    believed, baseless = assess(prints_of(rows), np.array([*rows[:-1], 1000.0]), PARAMETERS)
    assert believed[:-1].tolist() == rows[:-1] and 30 < believed[-1] < 300 and not baseless.any()


def test_noise_is_baseless_only_under_a_claim_that_would_have_shown():
    prints = prints_of([1000, 800, 500, 0])
    assert assess(prints, np.array([1000, 800, 500, 400.0]), PARAMETERS)[1].tolist() == [False] * 3 + [True]
    assert not assess(prints, np.array([1000, 800, 500, 4.0]), PARAMETERS)[1].any()


@pytest.mark.parametrize("prints", [prints_of([0] * 4), prints_of([900, 900, 900, 0], numbers=4)])
def test_fingerprints_that_can_tell_nothing_leave_every_claim_standing(prints):
    claims = np.array([900, 700, 500, 300.0])
    believed, baseless = assess(prints, claims, PARAMETERS)
    assert believed.tolist() == claims.tolist() and not baseless.any()


def test_a_claim_counts_uneven_classes_for_less_but_not_under_private_training():
    site = small_network().cores[0].state.site
    scorer, inputs = FingerprintScorer(PARAMETERS), torch.zeros(990, 1, 8, 8)
    even, narrow = (replace(site, samples=Samples(inputs, torch.arange(990) % count)) for count in (10, 2))
    assert (scorer.claim(even), scorer.claim(narrow)) == (990, round(10 * 496**0.2))
    private = small_experiment(choices={"train_epsilon": 8}).learner
    assert scorer.claim(replace(narrow, learner=private)) == 990


@pytest.mark.parametrize("seed", range(4))
def test_a_member_with_made_up_rows_is_expelled_and_nobody_else(seed):
    experiment = small_experiment(5, rounds=1, samples=1000, cheats=["free-rider"], task={"seed": seed})
    ledger = run_with(experiment, 0, lambda rows: rows)
    assert ledger.having(Status.EXPELLED) == experiment.accomplices


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.take(slice(1)),
        lambda rows: rows.take(slice(6)),
        lambda rows: rows.take(rows.targets == 3),
    ],
    ids=["one row", "six rows", "one class"],
)
def test_a_member_with_few_rows_or_one_class_stays_in_a_low_tier(change):
    ledger = run_with(small_experiment(4, samples=800), 0, change)
    tiers = match.tiers(ledger)
    assert tiers[0] >= 5 and [tiers[member] for member in (1, 2, 3)] == [0, 0, 0] and ledger.members[0].served


@pytest.mark.parametrize("seed", range(3))
def test_matching_a_member_of_one_row_makes_nobody_a_suspect(seed):
    ledger = run_with(small_experiment(4, task={"seed": seed}), 0, lambda rows: rows.take(slice(1)))
    assert len(ledger.history) == ledger.settled and len(ledger.trusted) == 4


def test_an_inflater_gets_under_half_of_the_top_members_rows_and_costs_nobody_a_tier():
    experiment = small_experiment(5, rounds=1, samples=1000, cheats=["inflate"])
    ledger, [cheat] = run_with(experiment, 0, lambda rows: rows), experiment.accomplices
    rows = [match.effective_rows(member) for member in ledger.members]
    assert rows[cheat] <= max(rows) / 2 and ledger.members[cheat].claim > 2 * rows[cheat]
    assert [member for member, tier in match.tiers(ledger).items() if tier] == [cheat]


def test_a_missing_answer_gets_no_opinion_a_broken_one_no_belief_and_a_trusted_member_no_rise():
    network = small_network(5, samples=1000)
    network.run()
    scorer, turns = FingerprintScorer(PARAMETERS), [core.state.turn() for core in network.cores]
    answers = {turn.me: scorer.answer(turn, []) for turn in turns}
    answers |= {3: None, 4: b"\0" + b"\xff" * (len(answers[4]) - 1)}  # not numbers
    for entry in turns[0].ledger.members[2:]:
        entry.status = Status.CANDIDATE
    turns[0].ledger.members[1].reputation = 1234
    opinions = scorer.judge(turns[0], answers)
    assert [opinions[m].belief for m in (1, 2)] == [1234, SCALE]
    assert 3 not in opinions and opinions[4] == Opinion(0, SCALE)


def test_a_private_members_fingerprint_costs_no_training(monkeypatch):
    network = small_network(3, rounds=1, choices={"train_epsilon": 8})
    monkeypatch.setattr(
        FingerprintScorer, "displacement", lambda *_: pytest.fail("trained outside the budget")
    )
    network.run()
    assert len(network.chain.ledger.trusted) == 3
