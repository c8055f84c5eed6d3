"""One run of a task of the suite, and the figures that the fairness tables are made of."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from suite import Work, experiment_for

from fairmesh.files import write_atomically
from fairmesh.lab.baselines import federated_average, momentum_of
from fairmesh.lab.experiment import Experiment
from fairmesh.lab.report import PeerResult, build_report
from fairmesh.lab.simulator import Simulator, in_memory
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.match.fingerprint import FingerprintScorer
from fairmesh.mechanisms.match.parameters import MatchParameters
from fairmesh.mechanisms.turn import Site
from fairmesh.mechanisms.weights import capped_weights
from fairmesh.protocol.ledger.twin import match
from fairmesh.task import Task


@dataclass(frozen=True)
class Run:
    peers: list[PeerResult]  # from the largest claim down
    fedavg: float | None  # plain FedAvg's score, in a run of `fedavg`


@dataclass(frozen=True)
class Bench:
    """Finished runs and standalone models stay in the cache, so that a benchmark resumes."""

    data: Path
    cache: Path

    def run(self, name: str, work: Work, seed: int, mechanism: dict[str, Any]) -> Run:
        settings = [f"{key}={value}" for key, value in sorted(mechanism.get("parameters", {}).items())]
        path = self.cache / f"{' '.join([name, str(seed), mechanism['name'], *settings])}.json"
        if not path.exists():
            began = time.process_time()
            write_atomically(path, json.dumps(self._measure(name, work, seed, mechanism)).encode())
            print(f"{path.stem}: {time.process_time() - began:.0f} CPU seconds", flush=True)
        stored = json.loads(path.read_text())
        return Run([PeerResult(**peer) for peer in stored["peers"]], stored["fedavg"])

    def admit(
        self, work: Work, seed: int, parameters: dict[str, Any], cheats: Sequence[str] = ()
    ) -> tuple[Experiment, dict[int, int], dict[int, int]]:
        """The benchmark of `match` alone: each trusted member's effective rows and tier."""
        experiment = experiment_for(
            work, self.data, seed, {"name": "match", "parameters": parameters}, cheats
        )
        simulator, _ = _network(experiment)
        for core in simulator.cores:  # a fingerprint makes no use of it
            core.state.remember(standalone=experiment.learner.initial)
        ledger = simulator.chain.ledger

        def stop_when_scored() -> None:
            if ledger.epoch:
                raise StopIteration

        try:
            simulator.run(stop_when_scored)
        except StopIteration:
            pass
        return (
            experiment,
            {m: match.effective_rows(ledger.members[m]) for m in ledger.trusted},
            match.tiers(ledger),
        )

    def _measure(self, name: str, work: Work, seed: int, mechanism: dict[str, Any]) -> dict[str, Any]:
        experiment = experiment_for(work, self.data, seed, mechanism)
        simulator, task = _network(experiment)
        states = [core.state for core in simulator.cores]
        paths = [self.cache / f"{name} {seed} {state.site.name}.standalone" for state in states]
        for state, path in zip(states, paths, strict=True):
            if path.exists():
                state.remember(standalone=Weights.from_bytes(path.read_bytes()))
        run_unmasked(simulator)
        checkpoints, sites = [state.checkpoint for state in states], [state.site for state in states]
        for checkpoint, path in zip(checkpoints, paths, strict=True):
            if checkpoint.standalone and not path.exists():
                write_atomically(path, checkpoint.standalone.to_bytes())
        report = build_report(experiment, task, simulator.chain.ledger, checkpoints, with_baselines=False)
        claims = [FingerprintScorer(MatchParameters()).claim(site) for site in sites]
        order = sorted(
            range(len(sites)), key=lambda m: -claims[m] if len(experiment.scenario.data) == 1 else m
        )
        peers = [report.peers[member] for member in order]
        fedavg = (
            _plain_fedavg(experiment, task, sites, peers[0].final)
            if task.mechanism.name == "fedavg"
            else None
        )
        return {"peers": [peer.model_dump() for peer in peers], "fedavg": fedavg}


def run_unmasked(simulator: Simulator) -> None:
    """Keystreams cancel exactly, so leaving them out changes no model, and saves time."""
    with patch("fairmesh.crypto.cpu.add_streams", lambda *arguments, **options: None):
        simulator.run()


def _network(experiment: Experiment) -> tuple[Simulator, Task]:
    """Without the hold-outs, which only feed members' live scores."""
    return in_memory(replace(experiment, peers=tuple(replace(p, holdout=None) for p in experiment.peers)))


def _plain_fedavg(experiment: Experiment, task: Task, sites: list[Site], masked: float) -> float:
    """The `fedavg` mechanism caps a member's weight. Where that binds, plain FedAvg is the stronger baseline."""
    rows = [len(site.samples) for site in sites]
    if abs(max(capped_weights(dict(enumerate(rows))).values()) - max(rows) / sum(rows)) < 1e-9:
        return masked
    model = federated_average(sites, momentum_of(task.mechanism))
    return experiment.learner.evaluate(model, experiment.test)[experiment.learner.metric]
