"""What each tuned figure of `match` is worth, on seeds that the results don't use.

    python benchmarks/ablation.py --data DIR --cache DIR

The CNNs are slow, so they count only for `solo`, which is there for their sake.
"""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
from figures import table
from suite import Work
from suite_runs import Bench, command_line

ROUNDS: dict[str, dict[str, Any]] = {
    "none": {},
    "`tiers_per_halving` 1, `lowest_tier` 3": {"tiers_per_halving": 1, "lowest_tier": 3},
    "`momentum` 0": {"momentum": 0},
    "`effort` 1": {"effort": 1},
}
ADMISSION: dict[str, dict[str, Any]] = {
    "none": {},
    "`runs` 1": {"runs": 1},
    "`steps` 25": {"steps": 25},
    "`numbers` 64": {"numbers": 64},
    "`chance` 0.4": {"chance": 0.4},
    "`shortfall` 0.15": {"shortfall": 0.15},
    "`slack` 1": {"slack": 1},
}
EVIDENCE = {"evidence 0": 0, "no validation: always the first choice": math.inf}
_SEED = 0


def rounds(bench: Bench, suite: dict[str, Work], parameters: dict[str, Any]) -> list[str]:
    runs = {
        name: bench.run(name, work, _SEED, {"name": "match", "parameters": parameters})
        for name, work in suite.items()
    }
    pearsons = [run.pearson or 0 for name, run in runs.items() if name != "Heart"]
    gains = [np.array(run.own_gains) for run in runs.values()]
    return [
        f"{fmean(pearsons):.3f}",
        f"{100 * fmean(run.peers[0].final - run.peers[0].standalone for run in runs.values()):+.2f}",
        f"{100 * fmean(np.nanmin(own) for own in gains):+.2f}",
        f"{100 * fmean(np.nanmean(own) for own in gains):+.2f}",
    ]


def admission(bench: Bench, suite: dict[str, Work], parameters: dict[str, Any]) -> list[str]:
    doubted = members = expelled = 0
    for work in suite.values():
        honest = bench.admit(work, _SEED, parameters)
        doubted += sum(member.reputation < 10_000 for member in honest.members)
        members += len(honest.members)
        expelled += len(bench.admit(work, _SEED, parameters, ["free-rider"]).trusted) < len(honest.members)
    inflated = fmean(min(1.0, bench.inflate(work, _SEED, parameters)[0]) for work in suite.values())
    return [f"{doubted} of {members}", f"{expelled} of {len(suite)}", f"{inflated:.2f}"]


def main() -> None:
    bench, suite, show = command_line(__doc__)
    quick = {name: work for name, work in suite.items() if "CNN" not in name and "iid" not in name}
    rows = [[change, *rounds(bench, quick, parameters)] for change, parameters in ROUNDS.items()]
    for change, evidence in EVIDENCE.items():
        apart = replace(bench, cache=bench.cache / f"evidence {evidence}")
        apart.cache.mkdir(exist_ok=True)
        with patch("fairmesh.mechanisms.fitting.EVIDENCE", evidence):
            rows.append([change, *rounds(apart, quick, {})])
    if deep := {name: work for name, work in suite.items() if "CIFAR" in name}:
        rows += [
            ["none, on CIFAR", *rounds(bench, deep, {})],
            ["`solo` 0", *rounds(bench, deep, {"solo": 0})],
        ]
    show(
        "ablation",
        table(("Change", "Pearson", "Largest's gain on the common rows", "Least gain", "Mean gain"), rows),
    )
    rows = [[change, *admission(bench, quick, parameters)] for change, parameters in ADMISSION.items()]
    header = ("Change", "Honest claims marked down", "Free riders expelled", "An inflater's share")
    show("admission", table(header, rows))


if __name__ == "__main__":
    main()
