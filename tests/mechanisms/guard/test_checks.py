"""One member's checks, on made-up outputs."""

from types import SimpleNamespace

import pytest
import torch

from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.guard.checks import Footing, Rows, excess_harm
from fairmesh.mechanisms.guard.inquiry import Inquiry

SITE = SimpleNamespace(learner=SimpleNamespace(training=SimpleNamespace(class_balance=0)))
SAMPLES = Samples(torch.zeros(2, 1), torch.tensor([0, 1]))
PROBES, OWN_ROWS = Rows(SAMPLES, flattery=0.0, floor=1.0), Rows(SAMPLES, flattery=0.5, floor=2.0)
USUAL = Inquiry(kept=1)
TEST = Inquiry(kept=1, roster=frozenset({0}), suspects=frozenset({0}), level=True)


def excess(margins, rows, inquiry, pace=1.0, missed=0):
    """`margins` are the right class's lead in logits: before, after the own update and after the sum."""
    outputs = [margin * torch.eye(2) for margin in margins]
    return excess_harm(SITE, rows, outputs, Footing(pace, par=1.0, missed=missed), inquiry)


def test_a_test_that_only_keeps_up_with_a_slow_member_is_bad():
    assert excess((1, 3, 3), PROBES, TEST) < 0 < 1 < excess((1, 3, 3), PROBES, TEST, pace=2)
    assert excess((1, 3, 3.7), PROBES, TEST, pace=2) < 1


@pytest.mark.parametrize(("margins", "pace"), [((3, 3, 3), 2), ((1, 3, 3.7), 50)])
def test_no_more_is_asked_of_a_test_once_progress_has_ended_or_by_a_tiny_member(margins, pace):
    assert excess(margins, PROBES, TEST, pace) < 1


def test_a_sum_may_raise_the_loss_on_a_members_own_rows_but_not_on_probes():
    assert excess((2, 2.5, 1.8), OWN_ROWS, USUAL) < 1 < excess((2, 2.1, 1.8), OWN_ROWS, USUAL)
    assert excess((2, 2.5, 1.8), PROBES, USUAL) > 2


def test_missed_sums_excuse_a_drift_but_not_a_ruined_model():
    assert excess((2, 2.3, 1.6), OWN_ROWS, USUAL, missed=5) < 1 < excess((2, 2.3, 1.6), OWN_ROWS, USUAL)
    assert excess((2, 2.3, -2), OWN_ROWS, USUAL, missed=5) > 4
