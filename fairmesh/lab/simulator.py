"""A whole network in one process: the nodes' own core, with the twin as ledger and no sockets."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from fairmesh.errors import FairmeshError
from fairmesh.explorer.views import view_phase
from fairmesh.lab import cheats
from fairmesh.lab.experiment import Experiment
from fairmesh.lab.report import Report, build_report
from fairmesh.lab.simulated_ledger import SimulatedLedger, made_up_accounts
from fairmesh.lab.spreading import SpreadLearner
from fairmesh.lab.stalls import require_progress
from fairmesh.mechanisms.catalog import build_mechanism
from fairmesh.protocol.core import messages
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.masking import Masking, mask_together
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.state import Profile, State
from fairmesh.protocol.ledger.calls import PhaseCall
from fairmesh.protocol.ledger.twin import Refused
from fairmesh.task import Task

_LONGEST_SILENCE = 1000  # simulated seconds

_Mail = messages.Event | Future[messages.Computed]


def build_core(
    experiment: Experiment, task: Task, chain: SimulatedLedger, member: int, checkpoint: Checkpoint
) -> Core:
    peer = experiment.peers[member]
    profile = Profile(task.founders[member], rsa_key=b"none")
    mechanism = build_mechanism(task.mechanism)
    state = State(
        profile,
        peer.choices,
        experiment.site(task, peer),
        mechanism,
        chain.ledger,
        checkpoint,
        now=chain.now,
    )
    return cheats.core_for(peer.cheat, experiment.accomplices)(state)


def run_in_memory(experiment: Experiment, *, with_baselines: bool = False) -> Report:
    """A simulation that writes nothing, for sweeps and benchmarks."""
    simulator, task = in_memory(experiment)
    simulator.run()
    checkpoints = [core.state.checkpoint for core in simulator.cores]
    return build_report(experiment, task, simulator.chain.ledger, checkpoints, with_baselines=with_baselines)


def in_memory(experiment: Experiment) -> tuple["Simulator", Task]:
    task = experiment.task(made_up_accounts(len(experiment.peers)))
    chain = SimulatedLedger(experiment.terms(task))
    cores = [
        build_core(experiment, task, chain, member, Checkpoint()) for member in range(len(experiment.peers))
    ]
    return Simulator(chain, cores), task


class Simulator:
    """Time stands still while any member has work to do, so nobody is ever late."""

    def __init__(
        self,
        chain: SimulatedLedger,
        cores: Sequence[Core],
        save: Callable[[int, Checkpoint], None] = lambda member, checkpoint: None,
        announce: Callable[[int, str], None] = lambda member, text: None,
    ) -> None:
        self.chain = chain
        self.cores = list(cores)
        self._save = save
        self._announce = announce
        self._inboxes: list[list[_Mail]] = [[messages.LedgerChanged()] for _ in cores]
        self._fetches: deque[tuple[int, messages.Fetch]] = deque()
        self._maskings: list[tuple[int, messages.Compute, Masking]] = []

    def run(self, observe: Callable[[], None] = lambda: None) -> None:
        while not all(core.done for core in self.cores):
            require_progress(self.chain.ledger)
            if not any(self._inboxes):
                self._mask()
            if not any(self._inboxes):
                self._pass_time()
            transcript = self.chain.ledger.transcript
            for member, core in enumerate(self.cores):
                mail, self._inboxes[member] = self._inboxes[member], []
                events = [each.result() if isinstance(each, Future) else each for each in mail]
                for action in core.step(*events) if events else ():
                    self.carry_out(member, action)
                observe()
            self._deliver()
            if transcript != self.chain.ledger.transcript:
                self._broadcast(messages.LedgerChanged())

    def carry_out(self, member: int, action: messages.Action) -> None:
        inbox = self._inboxes[member]
        match action:
            case messages.Save(checkpoint):
                self._save(member, checkpoint)
            case messages.Announce(text):
                self._announce(member, text)
            case messages.Compute(work=Masking() as job):
                self._maskings.append((member, action, job))
            case messages.Compute():
                # Members wait for a cluster side by side, and still hear of the results in the same order.
                learner = self.cores[member].state.site.learner
                if isinstance(learner, SpreadLearner):
                    inbox.append(learner.cluster.threads.submit(_compute, action))
                else:
                    inbox.append(_compute(action))
            case messages.Fetch():
                self._fetches.append((member, action))
            case messages.Submit(call):
                if not isinstance(call, PhaseCall) or call.step == self.chain.ledger.step:
                    with suppress(Refused):
                        self.chain.submit(self.cores[member].state.profile.address, call)
                inbox.append(messages.Submitted(action))

    def transfer(self, member: int, action: messages.Fetch) -> bytearray | None:
        payload = self.cores[action.peer].serve(member, action.topic)
        return None if payload is None else bytearray().join(payload)

    def _mask(self) -> None:
        """Left until nobody has anything else to do, so that all members' updates go through together."""
        waiting, self._maskings = self._maskings, []
        results = mask_together([job for *_, job in waiting])
        for (member, action, _), result in zip(waiting, results, strict=True):
            self._inboxes[member].append(messages.Computed(action, result))

    def _deliver(self) -> None:
        for _ in range(len(self._fetches)):
            member, action = self._fetches.popleft()
            if (payload := self.transfer(member, action)) is None:
                self._fetches.append((member, action))
            else:
                self._inboxes[member].append(messages.Fetched(action, payload))

    def _pass_time(self) -> None:
        ledger = self.chain.ledger
        if self.chain.now > max(ledger.began, ledger.deadline) + _LONGEST_SILENCE:
            raise FairmeshError(
                f"round {ledger.round} waits in vain for {', '.join(view_phase(ledger).awaited)}"
            )
        while self._fetches:
            member, action = self._fetches.popleft()
            self._inboxes[member].append(messages.Fetched(action, None))
        self.chain.now += min(max(1, ledger.time_limit // 4), _LONGEST_SILENCE // 4)
        self._broadcast(messages.Tick(self.chain.now))

    def _broadcast(self, event: messages.Event) -> None:
        for inbox in self._inboxes:
            inbox.append(event)


def _compute(action: messages.Compute) -> messages.Computed:
    return messages.Computed(action, action.work())
