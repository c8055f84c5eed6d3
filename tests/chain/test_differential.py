"""The contract and its twin, given the same random calls, must refuse alike and log alike."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from fairmesh.chain import artifact
from fairmesh.chain.client import deploy
from fairmesh.chain.replay import sign
from fairmesh.chain.rpc import Reverted
from fairmesh.protocol.ledger import twin
from fairmesh.protocol.ledger.opinions import Topic, opinion_of
from fairmesh.protocol.ledger.state import Exclusion, Market, Outcome, Phase, Status, to_bitmap
from fairmesh.protocol.ledger.twin import phases
from tests.chain.bare_evm import bare_evm
from tests.chain.play import account, convened
from tests.chain.random_play import RandomPlayers, random_terms

GAMES = 12
MOVES = 220


@pytest.mark.anyio
async def test_contract_and_twin_agree():
    # Convened and CallSigned are not the twin's, and no game could have been synced without them.
    events = set(artifact.TOPICS) - {"Convened", "CallSigned"}
    variants = [*Phase, *Outcome, *Exclusion, Status.EXPELLED, Status.DISMISSED, Status.LEFT]
    settlements = {f"settled in {market.name}" for market in Market}
    expected = {
        *events,
        *artifact.ERRORS.values(),
        *map(repr, variants),
        *settlements,
        "reinstated",
        "joined",
        "wages paid",
        "wages over the limit",
    }
    seen = Counter()
    with bare_evm() as evm:
        for seed in range(4 * GAMES):  # a rare outcome may take a few more games
            await play_game(evm, seed, seen)
            if seed + 1 >= GAMES and expected <= set(seen):
                break
    assert sorted(expected - set(seen)) == []
    assert {"retried in PROBING", "retried in READYING"} <= set(seen)


async def play_game(evm, seed, seen):
    rng = random.Random(seed)
    agreed = random_terms(rng, Market(seed % len(Market)))
    seen[await compare_bad_terms(evm, rng, agreed)] += 1
    client = await convened(evm, agreed)
    ledger = twin.convene(agreed, client.ledger.domain, evm.now)
    seen.update(describe(ledger, ledger.events))
    players = RandomPlayers(rng, ledger)
    for _ in range(MOVES):
        sender, call, evm.now = players.move(evm.now)
        before = repr(ledger)
        try:
            events = twin.apply(ledger, sender.address, call, evm.now)
        except twin.Refused as refusal:
            assert repr(ledger) == before
            with pytest.raises(twin.Refused, match=f"^{refusal}$"):
                await client.submit(sender, call)
            seen[str(refusal)] += 1
            continue
        if events and rng.random() < 0.05:
            seen[await send_unsigned(evm, client, sender, call)] += 1
        await client.submit(sender, call)
        assert [event for entry in await client.sync() for event in entry.events] == events
        assert client.ledger.transcript == ledger.transcript
        check_invariants(ledger)
        seen.update(describe(ledger, events))
    await compare_views(evm, client.address, ledger)


async def compare_bad_terms(evm, rng, agreed):
    zeros = [{name: 0} for name in ("rounds", "tensors", "parameters", "patience", "muster")]
    founders = [{"founders": agreed.founders[:2]}, {"founders": agreed.founders + agreed.founders[1:2]}]
    bad = replace(agreed, **rng.choice([*zeros, *founders, {"market": Market.BANDS, "allowance": 1}]))
    with pytest.raises(twin.Refused) as refusal:
        twin.convene(bad, bytes(32), evm.now)
    with pytest.raises(twin.Refused, match=f"^{refusal.value}$"):
        await deploy(evm, account(0), bad)
    return str(refusal.value)


async def send_unsigned(evm, client, sender, call):
    data = call.calldata(sign(account(99), client.ledger.domain, call))
    with pytest.raises(Reverted) as revert:
        await evm.send(sender, client.address, data, 10**7)
    return artifact.ERRORS[revert.value.data[:4]]


def check_invariants(ledger):
    balances = [member.credits for member in ledger.members]
    assert min(*balances, ledger.pool) >= 0
    assert sum(balances) + ledger.pool == ledger.supply
    assert ledger.pool >= ledger.terms.allowance * (ledger.terms.rounds - ledger.settled)
    if ledger.phase != Phase.FINISHED and not ledger.deadline:  # then only more answers can move it on
        assert len(phases.answered(ledger)) < phases.quorum(ledger)


def describe(ledger, events):
    for name, values in events:
        yield name
        yield from map(repr, values)
        if name == "PhaseBegan" and values[2] > 1:
            yield f"retried in {values[0].name}"
        if name == "CreditsSettled":
            yield f"settled in {ledger.terms.market.name}"
        if name == "CreditsSettled" and ledger.terms.allowance and values[1]:
            yield "wages paid"
        if name == "RosterSealed" and is_over_the_limit(ledger):
            yield "wages over the limit"
        if name == "MemberAdmitted" and ledger.members[values[0]].reinstated:
            yield "reinstated"
        if name == "MemberAdmitted" and values[0] >= len(ledger.terms.founders):
            yield "joined"


def is_over_the_limit(ledger):
    trades, digits = ledger.sealed.trades, ledger.agreed_wages[1]
    offers = ledger.sealed.offers.values()
    carried = any(offer.step == ledger.agreed_wages[0] for offer in offers)
    asked = carried and any(int(digits[9 * m :][:9] or 0) for m in trades if len(digits) >= 9 * m + 9)
    return asked and not any(trade.earned for trade in trades.values())


async def compare_views(evm, address, ledger):
    expected = {
        "phase": ledger.phase,
        "currentStep": ledger.step,
        "currentRound": ledger.round,
        "attempt": ledger.attempt,
        "settled": ledger.settled,
        "deadline": ledger.deadline,
        "transcript": ledger.transcript,
        "pool": ledger.pool,
        "supply": ledger.supply,
        "memberCount": len(ledger.members),
        "panel": to_bitmap(ledger.panel),
        "awaited": to_bitmap(phases.awaited(ledger)),
        "away": to_bitmap(index for index, member in enumerate(ledger.members) if member.away),
    }
    assert {name: await evm.view(address, name) for name in expected} == expected
    for status in Status:
        assert await evm.view(address, "having", status) == to_bitmap(ledger.having(status))
    for index, m in enumerate(ledger.members):
        record = (
            m.status,
            m.reinstated,
            m.sharing,
            m.reputation,
            m.credits,
            m.attended,
            m.revision,
            m.reported,
        )
        name = m.name.encode().ljust(32, b"\0")
        assert await evm.view(address, "members", index) == (m.address.lower(), *record, name)
        assert await evm.view(address, "isKnown", m.address) == (m.status < Status.EXPELLED)
        for topic in Topic:
            subject = len(ledger.members) - 1 - index
            held = opinion_of(m.opinions[topic], subject)
            assert await evm.view(address, "opinion", index, topic, subject) == (*held, held.uncertainty)
