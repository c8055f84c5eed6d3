"""Watches a schedule from outside, with accounts of its own."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairmesh.crypto import cpu
from fairmesh.crypto.keystream import Stream
from fairmesh.crypto.layout import Layout, Words
from fairmesh.mechanisms.bands.mechanism import shared_sum
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER, Event, Ledger, Outcome, Round, Status

_encrypt = cpu.encrypt


class Broken(Exception):
    """A guarantee didn't hold."""


def _require(condition: object, breach: str) -> None:
    if not condition:
        raise Broken(breach)


class _Encryption(NamedTuple):
    words: Words
    values: np.ndarray
    keys: list[bytes]


class Guarantees:
    def __init__(self, ledger: Ledger) -> None:
        self.amnesiacs: set[int] = set()  # given an old state, so their own records have gaps
        self._ledger = ledger
        self._layout: Layout
        self._encryptions: dict[int, _Encryption] = {}  # by the address of their words
        self._plaintexts: dict[tuple[int, bytes], bytes] = {}  # by member and stream key
        self._sent: dict[tuple[bytes, int], np.ndarray] = {}  # by step and member
        self._rosters: dict[tuple[int, bytes], bytes] = {}  # by member and update
        self._balances: Counter[int] = Counter()
        self._paid: Counter[int] = Counter()
        self._ended = 0

    def encrypt(self, values: Tensor, weights: Any, streams: Sequence[list[Stream]], *rest: Any) -> Any:
        """Stands in for `cpu.encrypt`, to see which streams meet which values."""
        (words,), self._layout = _encrypt(values, weights, streams, *rest), rest[0]
        keys = [stream.key for stream in streams[0]]
        self._encryptions[words.ctypes.data] = _Encryption(words, values[0].numpy().copy(), keys)
        return [words]

    def slice_left(self, state: State) -> None:
        """A summed slice counts too, as it holds its owner's words."""
        assert state.exchange and state.exchange.masked
        made, sealed = self._encryptions[state.exchange.masked[0].read().ctypes.data], state.exchange.round
        plaintext = made.values.tobytes() + sealed.levels + bytes(sealed.trades)
        for key in made.keys:
            same = self._plaintexts.setdefault((state.me, key), plaintext) == plaintext
            _require(same, f"member {state.me} used a keystream on two plaintexts")
        self._sent[sealed.step, state.me] = made.values
        sold = len(made.words) // self._layout.band_length
        others = sum(trade.shared >= sold for trade in sealed.trades.values())
        _require(others >= MIN_ROSTER, f"member {state.me} added to a sum of {others}")

    def release_left(self, member: int, step: bytes, disk: Checkpoint) -> None:
        assert disk.trained
        same = self._rosters.setdefault((member, disk.trained.values.numpy().tobytes()), step) == step
        _require(same, f"member {member} released one update for two rosters")

    def opened(self, buyer: int, ended: Round, values: Tensor) -> None:
        """Bit for bit against the fixed-point rule, worked out afresh from what the sellers masked."""
        layout, members = self._layout, self._ledger.members
        scale = np.repeat([2.0 ** (162 - 4 * level) for level in ended.levels], layout.sizes)
        band, total = layout.spread(torch.arange(BANDS)).numpy(), np.zeros(layout.size)
        for seller, weights in shared_sum(
            ended,
            {m: members[m].samples * math.sqrt(max(1, trade.bands)) for m, trade in ended.trades.items()},
        ).sellers.items():
            padded = np.array(weights + (0.0,) * (BANDS - len(weights)))
            total += np.rint(self._sent[ended.step, seller] * padded[band] * scale)
        planned = np.where(band < ended.trades[buyer].bands, total / scale, 0).astype(np.float32)
        _require(np.array_equal(values.numpy(), planned), f"member {buyer} didn't get the planned sum")

    def saved(self, member: int, before: Checkpoint, after: Checkpoint) -> None:
        earlier, records = before.facts.records, after.facts.records
        _require(records[: len(earlier)] == earlier, f"member {member} lost a settled round")
        if len(records) > len(earlier):
            _require(not records[-1].fault, f"member {member} couldn't open a sum: {records[-1].fault}")
            again = any(record.round == records[-1].round for record in earlier)
            _require(not again, f"member {member} applied a round twice")

    def called(self, events: list[Event]) -> None:
        ledger = self._ledger
        for name, values in events:
            if name == "MemberAdmitted":
                self._balances[values[0]] += values[1]
            elif name == "MemberFined":
                self._balances[values[0]] -= values[1]
            elif name == "MemberRemoved":
                self._balances[values[0]] = 0
                _require(values[1] != Status.EXPELLED, f"the honest member {values[0]} was expelled")
        for ended in ledger.history[self._ended :]:
            for member, trade in ended.trades.items() if ended.outcome == Outcome.SETTLED else ():
                self._balances[member] += trade.earned - trade.spent
                self._paid[member] += trade.earned
        self._ended = len(ledger.history)
        for member, entry in enumerate(ledger.members):
            due = (self._balances[member], self._paid[member])
            _require((entry.credits, entry.earned) == due, f"member {member} wasn't paid exactly once")
        held = [entry.credits for entry in ledger.members] + [ledger.pool]
        _require(sum(held) == ledger.supply and min(held) >= 0, "credits were not conserved")

    def finished(self, member: int, disk: Checkpoint) -> None:
        history = self._ledger.history
        due = [
            ended.number for ended in history if ended.outcome == Outcome.SETTLED and member in ended.trades
        ]
        kept = [record.round for record in disk.facts.records]
        complete = set(kept) <= set(due) if member in self.amnesiacs else kept == due
        _require(complete, f"member {member} has rounds {kept} of the settled {due}")
