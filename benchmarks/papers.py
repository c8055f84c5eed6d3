"""Runs FPPDL and FedSAC in the simulator as their papers did, and rewrites the figures in docs/papers.md.

python benchmarks/papers.py --mnist DIR --fashion DIR [--only fppdl-run] ...
"""

import argparse
import os
import platform
import time
from dataclasses import replace
from typing import Any

import numpy as np
from figures import publish, table

from fairmesh.lab.experiment import Experiment, prepare
from fairmesh.lab.report import Report
from fairmesh.lab.scenario import Scenario
from fairmesh.lab.simulator import run_in_memory
from fairmesh.learning.samples import pool
from fairmesh.mechanisms.fppdl import fairness
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import Outline

# From the log in the FPPDL authors' repository.
SIZES = (437, 980, 150, 835)
AUTHORS_ALONE = (85.28, 88.95, 77.65, 88.28)
AUTHORS_FINAL = (88.74, 91.91, 81.58, 91.18)
AUTHORS_TASK = {
    "rounds": 50,
    "training": {"epochs": 5, "batch_size": 10, "learning_rate": 0.15, "decay": 0},
    "probes": {"count": 240},
}
FROM_THE_START = {"clip": 0.001, "gain": 1, "pretraining": 0}
AS_THE_CODE = {"clip": 0.001, "gain": 2, "pretraining": 2}
FEDSAC_BEST = 87.88
SEEDS = (0, 1, 2)


def experiment(task: dict[str, Any], seed: int = 0, **scenario: Any) -> Experiment:
    return prepare(Scenario(**scenario), Outline.model_validate(task | {"seed": seed}), Choices())


def four_parties(
    mnist: str, task: dict[str, Any], sizes: tuple[int, ...], seed: int = 0, **scenario: Any
) -> Experiment:
    even = experiment(task, seed, peers=4, data=(mnist,), split="iid", samples=sum(sizes), **scenario)
    rows, ends = pool([peer.samples for peer in even.peers]), np.cumsum(sizes)
    shards = [rows.take(slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]
    peers = (replace(peer, samples=shard) for peer, shard in zip(even.peers, shards, strict=True))
    return replace(even, peers=tuple(peers))


def percent(report: Report) -> np.ndarray:
    """A row of standalone scores and a row of final ones."""
    return 100 * np.array([(peer.standalone, peer.final) for peer in report.peers]).T


def cells(scores: Any, form: str = ".2f") -> list[str]:
    return [format(score, form) for score in scores]


def fppdl_run(folders: argparse.Namespace) -> str:
    def run(parameters: dict[str, float], seed: int) -> np.ndarray:
        task = AUTHORS_TASK | {"mechanism": {"name": "fppdl", "parameters": parameters}}
        parties = four_parties(folders.mnist, task, SIZES, seed, sharing=(0.1,) * 4, probes="private")
        return percent(run_in_memory(parties))

    runs, pretrained = [run(FROM_THE_START, seed) for seed in SEEDS], run(AS_THE_CODE, 0)
    (alone, final), finals = np.mean(runs, 0), np.array(runs)[:, 1]
    ranges = [f"{low:.1f} to {high:.1f}" for low, high in zip(finals.min(0), finals.max(0), strict=True)]
    rows = [
        ["Standalone, authors", *cells(AUTHORS_ALONE), ""],
        ["Standalone, fairmesh", *cells(alone), ""],
        ["Final, authors", *cells(AUTHORS_FINAL), f"{fairness(AUTHORS_ALONE, AUTHORS_FINAL, [1] * 4):.4f}"],
        ["Final, fairmesh", *cells(final), f"{np.mean([fairness(*run, [1] * 4) for run in runs]):.4f}"],
        ["Difference", *cells(final - AUTHORS_FINAL, "+.2f"), ""],
        [f"Range over {len(SEEDS)} seeds", *ranges, ""],
        ["Pretrained, gain 2, seed 0", *cells(pretrained[1]), f"{fairness(*pretrained, [1] * 4):.4f}"],
    ]
    return table(["Accuracy, %", *(f"{size} rows" for size in SIZES), "Fairness"], rows)


def fppdl_settings(folders: argparse.Namespace) -> str:
    rows = []
    for name, sizes, sharing in (
        ("600 rows each; sharing 0.1, 0.23, 0.37, 0.5", (600,) * 4, (0.1, 0.23, 0.37, 0.5)),
        (f"{', '.join(map(str, SIZES))} rows; sharing 0.1", SIZES, (0.1,) * 4),
    ):
        parties = four_parties(folders.mnist, {"mechanism": {"name": "fppdl"}}, sizes, sharing=sharing)
        report = run_in_memory(parties, with_baselines=True)
        alone, final = percent(report)
        references = cells((100 * report.baselines[kind] for kind in ("dssgd", "centralized")), ".1f")
        scores = (", ".join(cells(row, ".1f")) for row in (alone, final))
        rows.append([name, *scores, f"{fairness(alone, final, sharing):.3f}", *references])
    return table(["Setting", "Standalone, %", "Final, %", "Fairness", "DSSGD, %", "Centralized, %"], rows)


def fedsac_run(folders: argparse.Namespace) -> str:
    task = {"rounds": 40, "model": {"hidden": [200, 200]}, "mechanism": {"name": "fedsac"}}
    members = experiment(task, peers=10, data=(folders.fashion,), split="pow", samples=20_000)
    report = run_in_memory(members, with_baselines=True)
    (alone, final), card = percent(report), report.scorecard
    rows = [
        ["Best member, paper", f"{FEDSAC_BEST:.2f}"],
        ["Best contributor, fairmesh", f"{final[alone.argmax()]:.2f}"],
        ["FedAvg on the same rows", f"{100 * report.baselines['fedavg']:.2f}"],
        ["Centralized on the same rows", f"{100 * report.baselines['centralized']:.2f}"],
        ["Standalone, by size", ", ".join(cells(alone, ".1f"))],
        ["Final, by size", ", ".join(cells(final, ".1f"))],
        ["Fairness (100 times Pearson)", f"{100 * card.pearson:.1f}"],
        ["Members within the paper's bounds", f"{100 * card.within_bounds:.0f}"],
    ]
    return table(["Measure", "%"], rows)


PARTS = {"fppdl-run": fppdl_run, "fppdl-settings": fppdl_settings, "fedsac-run": fedsac_run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", required=True, help="a folder of IDX files")
    parser.add_argument("--fashion", required=True, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    for name in options.only or PARTS:
        began = time.process_time()
        figures = PARTS[name](options)
        machine = f"one thread of a {os.cpu_count()}-core {platform.machine()} {platform.system()} machine"
        cost = f"Took {time.process_time() - began:.0f} CPU seconds on {machine}."
        publish("papers.md", name, f"{figures}\n\n{cost}")


if __name__ == "__main__":
    main()
