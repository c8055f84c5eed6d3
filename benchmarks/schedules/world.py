"""Members, links and a chain on one simulated clock. Each member has its own view of the ledger."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

from fairmesh.crypto import cpu
from fairmesh.explorer.views import view_phase
from fairmesh.node.net.transport import HOLD_SECONDS
from fairmesh.protocol.core import messages
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.ledger import calls, twin
from fairmesh.protocol.ledger.state import MIN_ROSTER, Ledger, Outcome, Phase, majority

from .cast import ACCOUNTS, Setting
from .faults import Faults
from .guarantees import Broken, Guarantees

_MOST_TICKS = 3000


@dataclass
class Host:
    id: int
    saves: list[Checkpoint]  # the last is what the disk holds
    core: Core | None = None
    life: int = 0
    seen: int = 0  # calls in its view of the ledger
    held: list[tuple["Host", int, messages.Fetch]] = field(default_factory=list)
    # Each of these lasts until the time given.
    frozen: float = 0
    behind: float = 0
    paused: float = 0
    leaving: bool = False
    lost: bool = False


class World:
    def __init__(self, setting: Setting, faults: Faults) -> None:
        self.setting, self.faults, self.now = setting, faults, 0.0
        self.ledger = self._convene()
        self.guarantees = Guarantees(self.ledger)
        self.hosts = [Host(m, [setting.first_memory()]) for m in range(setting.founders + setting.newcomer)]
        self.log: list[tuple[str, calls.Call, int]] = []
        self.cut: dict[tuple[int, int], float] = {}  # until when one member can't fetch from another
        self.observe: Callable[[Host, calls.Call], None] = lambda host, call: None  # after each accepted call
        self._outage = self._downtime = 0.0
        self._queue: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def run(self) -> None:
        for host in self.hosts:
            self.after(self.faults.latency(), partial(self._start, host))
        with patch.object(cpu, "encrypt", self.guarantees.encrypt):
            while not self._is_over():
                self.now, _, happen = heapq.heappop(self._queue)
                happen()
                if self.now > _MOST_TICKS * self.setting.tick:
                    raise Broken(f"the run doesn't finish: {view_phase(self.ledger)}")
        for host in self.hosts:
            if not host.lost:
                self.guarantees.finished(host.id, host.saves[-1])

    def outcomes(self) -> Counter[str]:
        history = self.ledger.history
        return Counter(
            {
                "settled round": self.ledger.settled,
                "void round": sum(ended.outcome != Outcome.SETTLED for ended in history),
                "retry": sum(ended.attempt - 1 for ended in history),
                "join": sum(member >= self.setting.founders for member in self.ledger.trusted),
                "call": len(self.log),
            }
        )

    def after(self, delay: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._queue, (self.now + delay, next(self._order), happen))

    def crash(self, host: Host, downtime: float) -> None:
        if host.core:
            host.core, host.held, host.life = None, [], host.life + 1
            self.after(downtime, partial(self._start, host))

    def _is_over(self) -> bool:
        finished = self.ledger.phase == Phase.FINISHED
        return finished and all(host.lost or (host.core and host.core.done) for host in self.hosts)

    def _convene(self) -> Ledger:
        return twin.convene(self.setting.terms(), bytes(32), 0)

    def _start(self, host: Host) -> None:
        faults, known = self.faults, len(self.log)
        if host.life and faults.strikes("old state"):
            host.saves.append(faults.chance.choice([host.saves[0], *host.saves[-8:]]))
            self.guarantees.amnesiacs.add(host.id)
        if host.life and faults.strikes("stale view"):
            known, host.behind = max(0, known - faults.chance.randrange(40)), self.now + faults.spell()
        view, opened = self._convene(), self.guarantees.opened
        host.core, host.seen = self.setting.build_core(host.id, host.life, view, host.saves[-1], opened), 0
        host.core.state.now = self.now
        self._read(host, known)
        self._tick(host, host.life)

    def _read(self, host: Host, known: int) -> None:
        assert host.core
        for entry in self.log[host.seen : known]:
            twin.apply(host.core.state.ledger, *entry)
        host.seen = max(host.seen, known)

    def _tick(self, host: Host, life: int) -> None:
        if host.life != life:
            return
        self.after(self.setting.tick, partial(self._tick, host, life))
        if host.frozen > self.now:
            return
        self._tell(host, life, messages.Tick(self.now))
        self._notify(host, life, len(self.log))
        facts = host.saves[-1].facts
        if facts.paused != (host.paused > self.now):
            self._tell(host, life, messages.Ordered("resume" if facts.paused else "pause"))
        if host.leaving and not facts.leaving:
            self._tell(host, life, messages.Ordered("leave"))
        if self.setting.newcomer and self.ledger.settled and len(self.ledger.members) < len(self.hosts):
            self._mine(host, calls.Vouch(ACCOUNTS[self.setting.founders], False))

    def _notify(self, host: Host, life: int, known: int) -> None:
        if (
            host.life == life
            and host.core
            and host.seen < known
            and max(host.behind, host.frozen) <= self.now
        ):
            self._read(host, known)
            self._tell(host, life, messages.LedgerChanged())

    def _tell(self, host: Host, life: int, event: messages.Event) -> None:
        if host.life != life or host.core is None:
            return
        if host.frozen > self.now:
            self.after(host.frozen - self.now, partial(self._tell, host, life, event))
            return
        for action in host.core.step(event):
            self._disturb(host)
            if host.life != life:
                return
            self._carry_out(host, action)
        host.held = [request for request in host.held if not self._answer(host, *request)]

    def _deliver(self, host: Host, life: int, event: messages.Event, delay: float = 0) -> None:
        for _ in range(1 + self.faults.strikes("duplicate")):
            self.after(delay + self.faults.latency(), partial(self._tell, host, life, event))

    def _carry_out(self, host: Host, action: messages.Action) -> None:
        match action:
            case messages.Save(memory):
                self.guarantees.saved(host.id, host.saves[-1], memory)
                host.saves.append(memory)
            case messages.Compute(name, work):
                epochs = self.setting.epochs
                duration = epochs[host.id % len(epochs)] if name == "training" else 0
                self._deliver(host, host.life, messages.Computed(action, work()), duration)
            case messages.Fetch():
                self.after(self.faults.latency(), partial(self._request, host, host.life, action))
            case messages.Submit(call):
                if isinstance(call, calls.Release):
                    self.guarantees.release_left(host.id, call.step, host.saves[-1])
                self._send(host, action)

    def _send(self, host: Host, action: messages.Submit) -> None:
        """A call can land though its sender has crashed, or was told that it failed."""
        faults, life, call = self.faults, host.life, action.call

        def land() -> None:
            self._mine(host, call)
            confirm()

        def confirm() -> None:
            if host.life == life and host.behind <= self.now:
                self._read(host, len(self.log))
            self._deliver(host, life, messages.Submitted(action))

        if faults.strikes("duplicate") or faults.strikes("call in doubt"):
            self.after(faults.spell(), partial(self._mine, host, call))
            self.after(faults.latency(), land if faults.chance.random() < 0.5 else confirm)
        else:
            self.after(faults.latency(), confirm if faults.strikes("drop") else land)

    def _mine(self, host: Host, call: calls.Call) -> None:
        if self._outage > self.now:
            return
        entry, transcript = (ACCOUNTS[host.id], call, int(self.now - self._downtime)), self.ledger.transcript
        try:
            self.guarantees.called(twin.apply(self.ledger, *entry))
        except twin.Refused:
            return
        if self.ledger.transcript != transcript:
            self.log.append(entry)
            self.observe(host, call)
            for other in self.hosts:
                self.after(self.faults.latency(), partial(self._notify, other, other.life, len(self.log)))

    def _request(self, host: Host, life: int, action: messages.Fetch) -> None:
        peer, request = self.hosts[action.peer], (host, life, action)
        failure = messages.Fetched(action, None)

        def give_up() -> None:
            if request in peer.held:
                peer.held.remove(request)
            elif peer.life == peer_life:
                return
            self._deliver(host, life, failure)

        peer_life = peer.life
        if not peer.core or max(peer.frozen, self.cut.get((host.id, peer.id), 0)) > self.now:
            self._deliver(host, life, failure)
        elif not self._answer(peer, *request):
            peer.held.append(request)
            self.after(min(HOLD_SECONDS, self.setting.patience / 4), give_up)

    def _answer(self, peer: Host, host: Host, life: int, action: messages.Fetch) -> bool:
        assert peer.core
        payload = peer.core.serve(host.id, action.topic)
        if payload is None:
            return False
        if action.topic.kind in ("slice", "summed"):
            self.guarantees.slice_left(peer.core.state)
        arrived = None if self.faults.strikes("drop") else bytearray().join(payload)
        self._deliver(host, life, messages.Fetched(action, arrived))
        return True

    def _disturb(self, host: Host) -> None:
        faults = self.faults
        if faults.strikes("crash"):
            self.crash(host, faults.spell())
        elif faults.strikes("crash of all"):
            for other in self.hosts:
                self.crash(other, faults.spell())
        elif faults.strikes("freeze"):
            host.frozen = self.now + faults.spell()
        elif faults.strikes("isolation"):
            links = [link for other in self.hosts for link in ((host.id, other.id), (other.id, host.id))]
            self.cut |= dict.fromkeys(links, self.now + faults.spell())
        elif faults.strikes("broken link"):
            self.cut[host.id, faults.chance.choice(self.hosts).id] = self.now + 3 * faults.spell()
        elif self._outage <= self.now and faults.strikes("chain outage"):
            spell = faults.spell()  # for which its clock stands still
            self._outage, self._downtime = self.now + spell, self._downtime + spell
        elif faults.strikes("pause"):
            host.paused = self.now + faults.spell()
        elif faults.strikes("leave", lambda: self._can_spare(host)):
            host.leaving = True
        elif faults.strikes("loss for good", lambda: self._can_spare(host)):
            host.lost = True
            self.crash(host, math.inf)

    def _can_spare(self, host: Host) -> bool:
        staying = [m for m in self.ledger.trusted if not (self.hosts[m].lost or self.hosts[m].leaving)]
        return len(set(staying) - {host.id}) >= max(MIN_ROSTER, majority(len(self.hosts)))
