"""What two cheats among ten cost the honest members, and whether honest runs expel anyone.

Rewrites the tables in docs/cheats.md.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from statistics import mean
from unittest.mock import patch

import torch
from fairmesh.mechanisms.guard.inquiry import Docket
from figures import publish, table
from machine import describe_machine

from fairmesh.lab.experiment import Experiment, prepare
from fairmesh.lab.scenario import CHEATS, Scenario
from fairmesh.lab.simulator import Simulator, in_memory
from fairmesh.learning.learner import Weights
from fairmesh.protocol.core.choices import Choices
from fairmesh.protocol.ledger.state import Status
from fairmesh.task import Outline

MEMBERS, SAMPLES = 10, 6000
ATTACKED_SPLITS = ("iid", "pow")
HONEST_SPLITS = ("iid", "pow", "cla", "dir:1")


def experiment_for(seed: int, mechanism: str = "bands", **scenario: object) -> Experiment:
    outline = Outline.model_validate({"seed": seed, "mechanism": {"name": mechanism}})
    return prepare(Scenario.model_validate({"peers": MEMBERS} | scenario), outline, Choices())


def run(experiment: Experiment, standalones: dict[tuple[str, bool], Weights]) -> Simulator:
    """Runs that differ only in how some members cheat can share their `standalones`."""
    # Only the operator's display needs a score after every round.
    peers = tuple(replace(peer, holdout=None) for peer in experiment.peers)
    network, _ = in_memory(replace(experiment, peers=peers))
    for peer, core in zip(peers, network.cores, strict=True):
        key, state = (peer.name, peer.cheat == "free-rider"), core.state
        if key not in standalones:
            standalones[key] = state.mechanism.train_alone(state.site)
        state.remember(standalone=standalones[key])
    # Keystreams cancel exactly, so leaving them out changes no model, and saves half the time.
    with patch("fairmesh.crypto.cpu.add_streams", lambda *arguments, **options: None):
        network.run()
    return network


@cache
def standalones_for(split: str, seed: int) -> dict[tuple[str, bool], Weights]:
    return {}


def attack(
    fashion: str, split: str, seed: int, mechanism: str, kind: str | None
) -> tuple[float, list[int | None]]:
    """Honest members' mean accuracy, and each cheat's last round. With no kind, the two are simply absent."""
    cheats = [kind or CHEATS[0]] * 2
    experiment = experiment_for(seed, mechanism, data=[fashion], samples=SAMPLES, split=split, cheats=cheats)
    if not kind:
        experiment = replace(experiment, peers=tuple(peer for peer in experiment.peers if not peer.cheat))
    network = run(experiment, standalones_for(split, seed))
    ledger, honest = network.chain.ledger, [m for m, peer in enumerate(experiment.peers) if not peer.cheat]
    models = [network.cores[member].state.checkpoint.best for member in honest]
    score = 100 * mean(experiment.learner.evaluate(model, experiment.test)["accuracy"] for model in models)
    lasted = [
        None
        if member in ledger.trusted
        else max((r.number for r in ledger.history if member in r.trades), default=0)
        for member in experiment.accomplices
    ]
    if expelled := set(honest) - set(ledger.trusted):
        raise SystemExit(f"{kind} on {split}, seed {seed}, cost {ledger.names(expelled)} their places")
    print(json.dumps([split, seed, mechanism, kind, score, lasted]), flush=True)
    return score, lasted


def compare_attacks(fashion: str, seeds: range) -> str:
    rows = []
    for split in ATTACKED_SPLITS:
        for kind in (None, *CHEATS):
            guarded = [attack(fashion, split, seed, "bands", kind) for seed in seeds]
            scores = [score for score, _ in guarded]
            # Plain averaging keeps a withholder, so two of them can void every round.
            plain = (
                None
                if kind == "withhold"
                else mean(attack(fashion, split, s, "fedavg", kind)[0] for s in seeds)
            )
            if not kind:
                references, plain_reference = scores, plain
                rows.append([split, "the two are absent", f"{mean(scores):.1f}", "", "", f"{plain:.1f}"])
                continue
            changes = [score - reference for score, reference in zip(scores, references, strict=True)]
            out = [last for _, lasts in guarded for last in lasts if last is not None]
            lasted = f"{len(out)} of {2 * len(seeds)}" + (f", by round {max(out)}" if out else "")
            unprotected = "" if plain is None else f"{plain - plain_reference:+.1f}"
            rows.append(
                [split, f"`{kind}`", f"{mean(changes):+.1f}", f"{min(changes):+.1f}", lasted, unprotected]
            )
    header = ("Split", "Cheats", "`bands`", "Worst seed", "Cheats out", "`fedavg`")
    return f"{table(header, rows)}\n\nSeeds: {', '.join(map(str, seeds))}. {describe_machine()}"


def count_expulsions(seeds: range) -> str:
    counts = {split: [0, 0, 0, 0] for split in HONEST_SPLITS}
    for seed, split in product(seeds, HONEST_SPLITS):
        experiment = experiment_for(seed, split=split)
        ledger = run(experiment, {}).chain.ledger
        expelled = [len(experiment.peers[m].samples.targets.unique()) for m in ledger.having(Status.EXPELLED)]
        found = [
            bool(Docket().latest(ledger).refused),
            len(ledger.having(Status.DISMISSED)),
            sum(classes > 1 for classes in expelled),
            expelled.count(1),
        ]
        print(json.dumps([split, seed, found]), flush=True)
        counts[split] = [total + more for total, more in zip(counts[split], found, strict=True)]
    header = (
        "Split",
        "Runs",
        "With a refused sum",
        "Dismissed",
        "Expelled, two or more classes",
        "Expelled, one class",
    )
    return table(header, [[split, len(seeds), *found] for split, found in counts.items()])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", required=True, help="folder of Fashion-MNIST's IDX files")
    parser.add_argument("--seeds", type=int, default=3, help="of each attack")
    parser.add_argument("--honest-seeds", type=int, default=20, help="of each split of the digits")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    publish("cheats.md", "attacks", compare_attacks(options.fashion, range(options.seeds)))
    publish("cheats.md", "honest", count_expulsions(range(options.honest_seeds)))


if __name__ == "__main__":
    main()
