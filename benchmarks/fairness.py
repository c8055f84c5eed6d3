"""Every mechanism's scorecard on the same work: rewrites the figures and the plot in docs/fairness.md.

    python benchmarks/fairness.py --fashion DIR --mnist DIR --cache DIR

Each folder holds IDX files. Finished runs and standalone models stay in the cache, so the command resumes.
To measure runs again, delete their files there; `--only TEXT` runs just those with TEXT in their name.
"""

import argparse
import json
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairness_figures import MECHANISMS, PRIVATE, SPLITS, Result, publish_all
from greedy import greedy_scores

from fairmesh.files import write_atomically
from fairmesh.lab.experiment import Experiment, prepare
from fairmesh.lab.report import build_report
from fairmesh.lab.scenario import PRIVATE_PROBES, Scenario
from fairmesh.lab.simulator import in_memory
from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.catalog import build_mechanism
from fairmesh.mechanisms.settings import MechanismSettings, Sight
from fairmesh.mechanisms.turn import Turn
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import Outline

MEMBERS, SEEDS = 10, (0, 1, 2)
SAMPLES, PRIVATE_SAMPLES = 6_000, 20_000


@dataclass(frozen=True)
class Work:
    data: str
    folder: str
    split: str
    seed: int
    private: bool

    @property
    def name(self) -> str:
        probes = "private" if self.private else "public"
        return f"{self.data}_{self.split.replace(':', '')}_{probes}_seed{self.seed}"


@lru_cache(maxsize=1)
def experiment_for(work: Work) -> Experiment:
    # A `cla` split runs out of its first class a little short of PRIVATE_SAMPLES, so it takes all it can.
    most = None if work.split == "cla" else PRIVATE_SAMPLES
    scenario = Scenario(
        peers=MEMBERS,
        data=(work.folder,),
        split=work.split,
        samples=most if work.private else SAMPLES,
        probes=PRIVATE_PROBES if work.private else None,
    )
    experiment = prepare(scenario, Outline(seed=work.seed), Choices(allow=Sight.SINGLE_UPDATES))
    # Hold-outs only feed a member's live scores.
    return replace(experiment, peers=tuple(replace(peer, holdout=None) for peer in experiment.peers))


def run(work: Work, mechanism: str, cache: Path) -> dict[str, Any]:
    experiment, settings = experiment_for(work), MechanismSettings(name=mechanism)
    outline = experiment.outline.model_copy(update={"mechanism": settings})
    experiment = replace(experiment, outline=outline)
    simulator, task = in_memory(experiment)
    states = [core.state for core in simulator.cores]
    for state in states:
        path = cache / "standalone" / f"{work.name}_{state.site.name}"
        if not path.exists():
            write_atomically(path, build_mechanism(settings).train_alone(state.site).to_bytes())
        state.remember(standalone=Weights.from_bytes(path.read_bytes()))
    # Keystreams cancel exactly, so leaving them out changes no model, and saves half the time.
    with patch("fairmesh.crypto.cpu.add_streams", lambda *arguments, **options: None):
        simulator.run()
    checkpoints = [state.checkpoint for state in states]
    peers = build_report(experiment, task, simulator.chain.ledger, checkpoints, with_baselines=False).peers
    fields = ("standalone", "final", "reputation", "bands")
    scores: dict[str, Any] = {field: [getattr(peer, field) for peer in peers] for field in fields}
    if mechanism == "bands" and not work.private and work.split in SPLITS:
        scores["greedy"] = greedy_scores(states, scores["bands"], experiment.test)
        scores["on_probes"] = [_score_on_probes(state.turn()) for state in states]
    return scores


def _score_on_probes(turn: Turn) -> float:
    learner, probes = turn.site.learner, turn.site.labelled_probes
    assert probes is not None
    return learner.evaluate(turn.standalone, probes)[learner.metric]


def schedule(folders: dict[str, str]) -> list[tuple[Work, str]]:
    rows = [(split, False, mechanism) for split in SPLITS for mechanism in MECHANISMS]
    rows += [("iid", False, "bands"), *((split, True, "bands") for split in SPLITS)]
    return [
        (Work(data, folder, split, seed, private), mechanism)
        for seed in SEEDS
        for data, folder in folders.items()
        for split, private, mechanism in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fashion", required=True)
    parser.add_argument("--mnist", required=True)
    parser.add_argument("--cache", required=True, type=Path)
    parser.add_argument("--only", action="append")
    options = parser.parse_args()
    torch.set_num_threads(1)
    (options.cache / "standalone").mkdir(parents=True, exist_ok=True)

    results, runs = [], schedule({"Fashion-MNIST": options.fashion, "MNIST": options.mnist})
    for work, mechanism in runs:
        path = options.cache / f"{work.name}_{mechanism}.json"
        if not path.exists() and any(text in path.name for text in options.only or [""]):
            began = time.process_time()
            write_atomically(path, json.dumps(run(work, mechanism, options.cache)).encode())
            print(f"{path.stem}: {time.process_time() - began:.0f} CPU seconds", flush=True)
        if path.exists():
            label = PRIVATE if work.private else mechanism
            results.append(Result(work.data, work.split, work.seed, label, **json.loads(path.read_text())))
    if len({(result.data, result.split, result.mechanism) for result in results}) < len(runs) // len(SEEDS):
        raise SystemExit("some rows of the table have no run yet, so the docs are unchanged")
    publish_all(results)


if __name__ == "__main__":
    main()
