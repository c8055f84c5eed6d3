"""A run's results: every model scored on the one test set that no decision has touched."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from fairmesh.errors import FairmeshError
from fairmesh.lab import baselines
from fairmesh.lab.experiment import Experiment, Peer
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.fairness import Scorecard, scorecard
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.ledger.state import Ledger, Outcome, Status
from fairmesh.task import Task

Scores = dict[str, float]


class PeerResult(BaseModel):
    name: str
    samples: int
    standalone: float
    final: float
    reputation: int
    bands: int  # bought in its last round
    credits: int
    earned: int
    spent: int
    trusted: bool
    status: str
    cheat: str | None
    standalone_scores: Scores  # every measure, the headline `metric` among them
    final_scores: Scores


class Report(BaseModel):
    version: Literal[1] = 1
    metric: str
    mechanism: str
    rounds_settled: int
    baselines: dict[str, float]
    baseline_scores: dict[str, Scores]
    scorecard: Scorecard  # of the honest members
    peers: list[PeerResult]


def build_report(
    experiment: Experiment,
    task: Task,
    ledger: Ledger,
    checkpoints: Sequence[Checkpoint],
    *,
    with_baselines: bool,
) -> Report:
    metric = experiment.learner.metric
    peers = [
        _peer_result(experiment, ledger, member, peer, checkpoint)
        for member, (peer, checkpoint) in enumerate(zip(experiment.peers, checkpoints, strict=True))
    ]
    references: dict[str, Scores] = {}
    if with_baselines:
        sites = [experiment.site(task, peer) for peer in experiment.peers if not peer.cheat]
        references["fedavg"] = _score(experiment, baselines.federated_average(sites))
        references["centralized"] = _score(experiment, baselines.centralized(sites))
        if task.mechanism.name == "fppdl":
            references["dssgd"] = _score(experiment, baselines.distributed(sites))
    headlines = {name: scores[metric] for name, scores in references.items()}
    honest = [peer for peer in peers if not peer.cheat]
    return Report(
        metric=metric,
        mechanism=task.mechanism.name,
        rounds_settled=ledger.settled,
        baselines=headlines,
        baseline_scores=references,
        scorecard=scorecard(
            [p.standalone for p in honest], [p.final for p in honest], headlines.get("fedavg")
        ),
        peers=peers,
    )


def _score(experiment: Experiment, weights: Weights) -> Scores:
    scores = experiment.learner.evaluate(weights, experiment.test)
    if experiment.learner.metric not in scores:
        raise FairmeshError(
            f"{experiment.learner.metric} is undefined on the test rows; do they hold one class?"
        )
    return scores


def _peer_result(
    experiment: Experiment, ledger: Ledger, member: int, peer: Peer, checkpoint: Checkpoint
) -> PeerResult:
    entry, metric, untrained = ledger.members[member], experiment.learner.metric, experiment.learner.initial
    alone, final = (
        _score(experiment, weights or untrained) for weights in (checkpoint.standalone, checkpoint.best)
    )
    bought = [
        r.trades[member].bands for r in ledger.history if r.outcome == Outcome.SETTLED and member in r.trades
    ]
    return PeerResult(
        name=peer.name,
        samples=0 if peer.cheat == "free-rider" else len(peer.samples),
        standalone=alone[metric],
        final=final[metric],
        reputation=entry.reputation,
        bands=bought[-1] if bought else 0,
        credits=entry.credits,
        earned=entry.earned,
        spent=entry.spent,
        trusted=entry.status == Status.TRUSTED,
        status=entry.status.name.lower(),
        cheat=peer.cheat,
        standalone_scores=alone,
        final_scores=final,
    )
