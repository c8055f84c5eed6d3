"""What members can make of the traffic that reaches them, once the onion's outer layers are off."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fairmesh.crypto import fixed_point
from fairmesh.crypto.errors import BadRelease, BrokenSum
from fairmesh.crypto.masks import release_size, unmask
from fairmesh.protocol.core import trading
from fairmesh.protocol.core.messages import Submit, Topic
from fairmesh.protocol.ledger.calls import Ack, Release
from fairmesh.protocol.ledger.state import BANDS, Phase
from tests.networks import small_network


@pytest.fixture(scope="module")
def capture():
    """One round's traffic, and each member's state as it acknowledged: all that it has before a release."""
    network, traffic, members = (
        small_network(4, rounds=1, split="pow", task={"training": {"epochs": 20}}),
        {},
        {},
    )
    transfer, carry_out = network.transfer, network.carry_out

    def record(member, action):
        if (payload := transfer(member, action)) is not None and action.topic.kind in ("slice", "summed"):
            traffic[action.topic.kind, action.topic.owner, member] = np.frombuffer(bytes(payload), np.uint32)
        return payload

    def watch(member, action):
        if isinstance(action, Submit) and isinstance(action.call, Ack):
            members[member] = replace(network.cores[member].state)
        carry_out(member, action)

    network.transfer, network.carry_out = record, watch
    network.run()
    ended, exchange = network.chain.ledger.history[0], members[0].exchange
    values = {
        m: state.mechanism.contribute(state.turn(), ended, state.checkpoint.trained, 0, exchange.sums[0])
        for m, state in members.items()
    }
    weights, best = exchange.sums[0].sellers, max(members, key=lambda m: ended.trades[m].bands)
    return SimpleNamespace(
        traffic=traffic,
        members=members,
        round=ended,
        spec=exchange.spec(0),
        buyers=exchange.buyers(0),
        releases=[ended.releases[member] for member in ended.trades],
        secrets={m: trading.secrets_for(state, ended) for m, state in members.items()},
        plain={
            m: fixed_point.encode(
                values[m].numpy(), np.array(weights[m]), exchange.spec(0).layout, ended.levels
            )
            for m in members
        },
        total=sum(weights[m][0] * values[m] for m in members),
        # Any member may have any summed slice, so a buyer is taken to hold them all.
        summed=np.concatenate([_own_sum(members[m], best) for m in sorted(members)]),
        weakest=min(members, key=lambda m: ended.trades[m].bands),
    )


def _own_sum(state, buyer):
    return np.frombuffer(b"".join(state.exchange.summed_for(buyer, state.me)), np.uint32)


def tells_nothing(seen, truth):
    """Uniform words, with no likeness to the values."""
    seen, truth = seen.view(np.int32).astype(float), truth.view(np.int32).astype(float)
    uniform = 0.35 < np.mean(np.abs(seen) > 2**30) < 0.65
    return uniform and abs(np.corrcoef(seen, truth)[0, 1]) < 6 / np.sqrt(len(seen))


def test_the_check_notices_values_in_the_clear(capture):
    assert not tells_nothing(capture.plain[0], capture.plain[0])


def test_a_buyer_opens_the_weighted_sum_on_its_prefix(capture):
    member = capture.weakest
    opened = unmask(capture.spec, capture.secrets[member], capture.buyers, capture.releases, capture.summed)
    bought = capture.spec.layout.spread(torch.arange(BANDS) < capture.round.trades[member].bands)
    assert 0 < bought.sum() < len(bought)
    torch.testing.assert_close(opened[bought], capture.total[bought], atol=1e-6, rtol=0)
    assert not opened[~bought].any()


def test_a_slice_owner_learns_nothing_from_the_slices_or_their_sum(capture):
    slices = {seller: capture.traffic["slice", seller, 0] for seller in (1, 2, 3)}
    size = len(slices[1])
    for seller, words in slices.items():
        assert tells_nothing(words, capture.plain[seller][:size])
    assert tells_nothing(capture.summed[:size], sum(capture.plain.values())[:size])


def test_a_slice_stays_hidden_after_its_seller_has_released(capture):
    """The best buyer holds every paywall key, and still lacks the streams between the other members."""
    from fairmesh.crypto.keystream import add_streams
    from fairmesh.crypto.masks import _walk_chain

    words = capture.members[1].exchange.masked[0].read().copy()
    tiers = capture.spec.tiers(capture.spec.sellers[1])
    _, paywall = _walk_chain(capture.secrets[1].last_link(capture.spec.digest), tiers, sign=-1)
    add_streams(words, paywall, capture.spec.layout.band_length)
    assert tells_nothing(words, capture.plain[1])


def test_a_buyer_learns_nothing_before_every_seller_has_released(capture):
    assert tells_nothing(capture.summed, sum(capture.plain.values()))
    guessed = [bytes(release_size(4)), *capture.releases[1:]]
    with pytest.raises(BadRelease):
        unmask(capture.spec, capture.secrets[3], capture.buyers, guessed, capture.summed)


def test_a_buyer_learns_nothing_beyond_its_prefix(capture):
    member, length = capture.weakest, capture.spec.layout.band_length
    secrets, bands = capture.secrets[member], capture.round.trades[member].bands
    greedy = list(capture.buyers)
    greedy[member] = replace(greedy[member], bands=BANDS)
    with pytest.raises(BadRelease):
        unmask(capture.spec, secrets, greedy, capture.releases, capture.summed)
    with pytest.raises(BrokenSum):  # its own keys, tried on the bands that it didn't buy
        unmask(
            capture.spec, secrets, capture.buyers, capture.releases, np.roll(capture.summed, -bands * length)
        )
    assert tells_nothing(capture.summed[bands * length :], sum(capture.plain.values())[bands * length :])


def test_nobody_releases_before_all_have_acknowledged():
    network, phases = small_network(3, rounds=1), []
    carry_out = network.carry_out

    def watch(member, action):
        if isinstance(action, Submit) and isinstance(action.call, Release):
            phases.append(network.chain.ledger.phase)
        carry_out(member, action)

    network.carry_out = watch
    network.run()
    assert phases == [Phase.RELEASING] * 3


def test_a_free_rider_is_expelled_and_gets_no_key_and_no_ciphertext():
    network, served = small_network(5, cheats=["free-rider"]), []
    ledger = network.chain.ledger
    rider = next(m for m, core in enumerate(network.cores) if "answer" in vars(core.state.mechanism))

    def ask_as_the_rider():
        for owner, core in enumerate(network.cores if ledger.sealed else ()):
            served.extend(
                core.serve(rider, Topic(kind, ledger.sealed.step, owner)) for kind in ("slice", "summed")
            )

    network.run(ask_as_the_rider)
    assert ledger.trusted == [member for member in range(5) if member != rider]
    assert served and not any(served)
    for ended in ledger.history:
        assert rider not in ended.trades
        assert {len(keys) for keys in ended.releases.values()} == {release_size(4)}
    state = network.cores[rider].state
    assert state.checkpoint.best is state.checkpoint.standalone
    assert "expelled" in state.notice


def test_answers_are_not_revealed_while_anyone_can_still_commit():
    network, early = small_network(3, rounds=1), []
    ledger = network.chain.ledger

    def ask():
        if ledger.phase == Phase.COMMITTING and 0 in ledger.commitments:
            early.append(network.cores[0].serve(1, Topic("answers", ledger.probing_step, 0)))

    network.run(ask)
    assert early and not any(early)
