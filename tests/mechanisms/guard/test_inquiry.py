"""The search for cheats, against grades that are given outright rather than measured."""

import json
import random
from itertools import combinations
from types import SimpleNamespace

import pytest

from fairmesh.mechanisms.guard.evidence import Grade
from fairmesh.mechanisms.guard.inquiry import Docket
from fairmesh.protocol.ledger.calls import Ready
from fairmesh.protocol.ledger.state import Outcome, Round, Trade, majority


def play(grade_of, rounds, members=10, *, of=1000, note_of=None, absent=lambda number: ()):
    """Each round's inquiry. `grade_of` takes the last one and gives the grade that its roster reports."""
    ledger, docket, inquiries = (
        SimpleNamespace(history=[], terms=SimpleNamespace(rounds=of)),
        Docket(),
        [],
    )
    note, trusted = {}, set(range(members))
    for number in range(1, rounds + 1):
        roster = sorted(trusted.difference(absent(number)))
        notes = {m: note_of(m, note) if note_of else json.dumps(note).encode() for m in roster}
        offers = {m: Ready(b"", bytes(32), b"\1", 0, notes[m]) for m in roster}
        trades, step = dict.fromkeys(roster, Trade(64, 64)), number.to_bytes(4)
        round_ = Round(
            number, 1, offers, {}, dict.fromkeys(trusted, 1), trades, step=step, outcome=Outcome.SETTLED
        )
        inquiries.append(docket.at(ledger, round_))
        assert len(inquiries[-1].sellers) >= max(3, majority(len(trusted)))
        ledger.history.append(round_)
        note = {"graded": number, "grade": grade_of(inquiries[-1])}
        trusted -= inquiries[-1].culprits
    assert Docket().latest(ledger) == inquiries[-1]  # as after a restart
    return inquiries


def spoiled_by(cheats, grade=Grade.GRAVE):
    return lambda inquiry: grade if inquiry.sellers & set(cheats) else Grade.SOUND


def test_any_one_or_two_of_ten_are_blamed_within_fifteen_sums():
    for cheats in (*combinations(range(10), 1), *combinations(range(10), 2)):
        assert play(spoiled_by(cheats), 16, of=20)[-1].culprits == set(cheats)


@pytest.mark.parametrize(
    ("members", "cheats", "rounds"),
    [(4, {2}, 8), (5, {0}, 12), (5, {1, 3}, 14), (10, {1, 4, 8}, 60), (30, {3, 17}, 30)],
)
def test_other_numbers_of_members_and_cheats(members, cheats, rounds):
    assert play(spoiled_by(cheats), rounds, members)[-1].culprits == cheats


def test_three_members_refuse_poison_and_blame_nobody():
    last = play(spoiled_by({1}), 10, 3)[-1]
    assert (last.refused, last.culprits) == (set(range(1, 10)), set())


@pytest.mark.parametrize("cheats", [{0}, {0, 1}, {4, 9}])
def test_two_colluders_cannot_frame_a_member(cheats):
    for victim in set(range(10)) - cheats:
        spoil = spoiled_by(cheats)
        last = play(
            lambda i, spoil=spoil, victim=victim: spoil(i) if victim in i.sellers else Grade.SOUND, 30
        )[-1]
        assert last.refused
        assert last.culprits <= cheats


def test_cheats_that_poison_now_and_then_get_no_honest_member_blamed():
    for seed in range(20):
        draw = random.Random(seed)
        spoil = spoiled_by(cheats := set(draw.sample(range(10), 2)))
        last = play(lambda i, spoil=spoil, draw=draw: spoil(i) if draw.random() < 0.7 else Grade.SOUND, 40)[
            -1
        ]
        assert last.culprits <= cheats


def test_three_colluders_can_frame_a_member():
    """A stated limit. Whichever of them sells does the poisoning."""
    spoil = spoiled_by({1, 5, 9})
    blamed = [
        play(lambda i, v=v: spoil(i) if v in i.sellers else Grade.SOUND, 25)[-1].culprits
        for v in (0, 2, 3, 4, 6, 7, 8)
    ]
    assert set().union(*blamed) - {1, 5, 9}


def test_a_member_whose_sums_are_merely_bad_is_left_out_but_not_blamed():
    inquiries = play(spoiled_by({6}, Grade.BAD), 30)
    assert (inquiries[-1].suspects, inquiries[-1].culprits) == ({6}, set())
    assert inquiries[-1].kept > 25


def test_one_grave_sum_among_wavering_verdicts_blames_nobody():
    spoil = spoiled_by({4}, Grade.BAD)
    assert not play(lambda inquiry: Grade.GRAVE if inquiry.round == 2 else spoil(inquiry), 30)[-1].culprits


def test_a_short_run_stops_testing_in_time_to_train():
    inquiries = play(spoiled_by({0, 1}), 12, of=12)
    assert all(not inquiry.sellers & {0, 1} and inquiry.extra for inquiry in inquiries[-3:])
    assert inquiries[-1].kept == 11


def test_alarms_at_every_sum_blame_nobody_and_make_members_lenient():
    inquiries = play(lambda _: Grade.GRAVE, 20)
    assert not inquiries[-1].culprits
    assert (inquiries[5].lenient, inquiries[-1].lenient) == (False, True)


def test_one_false_alarm_is_soon_forgotten_and_its_training_made_up():
    inquiries = play(lambda inquiry: Grade.GRAVE if inquiry.round == 3 else Grade.SOUND, 20, of=20)
    assert all(len(inquiry.sellers) == 10 for inquiry in inquiries[9:])
    assert sum(inquiry.extra for inquiry in inquiries) == len(inquiries[-1].refused) > 0


def test_a_cheat_that_passes_one_test_by_luck_is_still_found_in_time():
    spoil, lucky = spoiled_by({2}), []

    def grade(inquiry):
        if inquiry.suspects == {2} and 2 in inquiry.sellers and not lucky:
            lucky.append(inquiry.round)
            return Grade.SOUND
        return spoil(inquiry)

    inquiries = play(grade, 16, of=20)
    assert inquiries[lucky[0]].suspects == {2}
    assert inquiries[-1].culprits == {2}


def test_sellers_count_alike_in_tests_and_in_the_second_sum_of_a_long_run():
    def level(cheats, of):
        return [inquiry.round for inquiry in play(spoiled_by(cheats), 5, of=of) if inquiry.level]

    assert (level((), 20), level((), 9), level({2}, 20)) == ([2], [], [2, 3, 4, 5])


def test_a_suspect_is_tested_when_it_comes_back():
    inquiries = play(spoiled_by({2}), 40, absent=lambda number: {2} if 1 < number < 15 else ())
    assert all(len(inquiry.sellers) == 9 for inquiry in inquiries[6:14])
    assert inquiries[-1].culprits == {2}


@pytest.mark.parametrize("lie", [None, b"", b"[]", b'{"grade":7}', b'{"graded":"x"}', b"\xff"])
def test_the_notes_of_four_in_ten_change_no_verdict(lie):
    def note_of(member, note):
        if member >= 4:
            return json.dumps(note).encode()
        return json.dumps(note | {"grade": 2 - note.get("grade", 0)}).encode() if lie is None else lie

    assert play(spoiled_by({0}), 10, note_of=note_of) == play(spoiled_by({0}), 10)
