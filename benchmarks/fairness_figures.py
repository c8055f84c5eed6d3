"""Turns the runs of benchmarks/fairness.py into tables and a plot."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from figures import DOCS, publish, table
from greedy import STRATEGIES
from machine import describe_machine

from fairmesh.mechanisms.fairness import scorecard
from fairmesh.protocol.ledger.state import BANDS

SPLITS = ("pow", "cla", "dir:1", "dir:3")
MECHANISMS = ("bands", "fedavg", "fppdl", "fedsac")
PRIVATE = "bands, private"

# Heading: the scorecard's field, how seeds are combined, a factor and a format.
_COLUMNS: dict[str, tuple[str, Callable[[list[float]], float], int, str]] = {
    "Pearson": ("pearson", np.mean, 1, ".3f"),
    "Least gain": ("smallest_gain", min, 100, "+.1f"),
    "Mean gain": ("mean_gain", np.mean, 100, "+.1f"),
    "Best − FedAvg": ("best_minus_fedavg", np.mean, 100, "+.1f"),  # noqa: RUF001
    "In bounds": ("within_bounds", np.mean, 1, ".0%"),
    "SD": ("standard_deviation", np.mean, 100, ".1f"),
    "Gini": ("gini", np.mean, 1, ".3f"),
    "Jain": ("jain", np.mean, 1, ".3f"),
}
_STYLES = {
    "bands": ("#0072B2", "o"),
    "fedavg": ("#999999", "_"),
    "fppdl": ("#D55E00", "x"),
    "fedsac": ("#009E73", "+"),
}


@dataclass(frozen=True)
class Result:
    data: str
    split: str
    seed: int
    mechanism: str
    standalone: list[float]
    final: list[float]
    reputation: list[int]
    bands: list[int]
    greedy: dict[str, list[float]] | None = None
    on_probes: Sequence[float] = ()  # the standalone models' scores


Groups = dict[tuple[str, str, str], list[Result]]


def publish_all(results: Sequence[Result]) -> None:
    groups: Groups = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.mechanism == PRIVATE, result.data)):
        groups[result.data, result.split, result.mechanism].append(result)
    publish("fairness.md", "scorecard", f"{scorecards(groups)}\n\n{describe_machine()}")
    publish("fairness.md", "limits", limits(groups))
    plot(groups)


def scorecards(groups: Groups) -> str:
    rows = []
    for (data, split, mechanism), runs in groups.items():
        same_work = () if mechanism == PRIVATE else groups.get((data, split, "fedavg"), ())
        fedavg = {run.seed: max(run.final) for run in same_work}
        cards = [scorecard(run.standalone, run.final, fedavg.get(run.seed)) for run in runs]
        cells = []
        for field, combine, factor, style in _COLUMNS.values():
            values = [getattr(card, field) for card in cards]
            cells.append("" if None in values else format(factor * combine(values), style))
        spread = 100 * max(np.ptp(run.final) for run in runs)
        name = f"**{mechanism}**" if mechanism == "bands" else mechanism
        rows.append([data, f"`{split}`", name, len(runs), *cells, f"{spread:.1f}"])
    return table(["Data", "Split", "Mechanism", "Seeds", *_COLUMNS, "Spread"], rows)


def limits(groups: Groups) -> str:
    """How well reputations follow standalone scores, and what greed adds for those who lack some bands."""
    rows = []
    for (data, split, _), runs in groups.items():
        if not (greeds := [run.greedy for run in runs if run.greedy]):
            continue
        final, alone = np.array([run.final for run in runs]), np.array([run.standalone for run in runs])
        partial = np.array([[0 < bands < BANDS for bands in run.bands] for run in runs])
        tried = np.maximum(final, [[greed[strategy] for greed in greeds] for strategy in STRATEGIES])
        best, private = tried.max(0), groups[data, split, PRIVATE]
        rows.append(
            [
                data,
                f"`{split}`",
                f"{100 * alone.std(1).mean():.1f}",
                _correlation([run.standalone for run in runs], [run.on_probes for run in runs]),
                _correlation([run.standalone for run in runs], [run.reputation for run in runs]),
                _correlation([run.standalone for run in private], [run.reputation for run in private]),
                *(f"{100 * (s - final)[partial].mean():+.1f}" if partial.any() else "" for s in tried),
                f"{100 * (best - final).max():+.1f}",
                _correlation(alone.tolist(), best.tolist()),
            ]
        )
    header = ["Data", "Split", "Standalone SD", "Probe accuracy", "Reputation: public", "private"]
    return table([*header, f"Greed: {STRATEGIES[0]}", *STRATEGIES[1:], "most", "Pearson, all greedy"], rows)


def _correlation(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> str:
    """A run in which either is the same for all counts as 0."""
    return f"{np.mean([scorecard(a, b).pearson or 0 for a, b in zip(first, second, strict=True)]):.2f}"


def plot(groups: Groups) -> None:
    from matplotlib.figure import Figure

    sets = list(dict.fromkeys(data for data, _, _ in groups))
    figure = Figure(figsize=(12, 6), layout="constrained")
    for data, panels in zip(sets, figure.subplots(len(sets), len(SPLITS)), strict=True):
        for split, panel in zip(SPLITS, panels, strict=True):
            for mechanism, (colour, marker) in _STYLES.items():
                runs = groups[data, split, mechanism]
                alone, final = 100 * np.array([[run.standalone, run.final] for run in runs]).swapaxes(0, 1)
                panel.scatter(alone, final, s=18, color=colour, marker=marker, linewidths=1, label=mechanism)
            panel.axline((alone.mean(),) * 2, slope=1, color="black", linewidth=0.6, label="no gain")
            panel.set_title(f"{data}, {split}", fontsize=10)
    figure.supxlabel("Standalone accuracy (%)")
    figure.supylabel("Final accuracy (%)")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(DOCS / "fairness.png", dpi=100)
