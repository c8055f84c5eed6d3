"""A run as the terminal shows it: progress while it trains, and a table at the end."""

from typing import Self

from rich import progress

from fairmesh.commands.output import print_table, remarks, say
from fairmesh.explorer.reasons import VOIDS
from fairmesh.explorer.views import view_phase
from fairmesh.lab.folder import RunFolder
from fairmesh.lab.report import PeerResult, Report
from fairmesh.protocol.ledger.state import Ledger, Phase

_BENCHMARK = (Phase.GATHERING, Phase.PROBING, Phase.COMMITTING, Phase.OPINING, Phase.TALLYING)
_NAMED = 3  # awaited members, before the rest are counted
_PLAIN_LINES = 10  # of progress, where there is no terminal to draw bars on


class Progress:
    def __init__(self) -> None:
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=remarks,
            refresh_per_second=4,
            disable=not remarks.is_terminal,
        )
        self._benchmark = self._bars.add_task("benchmark", total=len(_BENCHMARK), detail="starting")
        self._rounds = self._bars.add_task("rounds", total=None, detail="")
        self._transcript = b""
        self._ended = 0

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if remarks.is_terminal:
            self._bars.stop()

    def say(self, text: str) -> None:
        say(text)

    def update(self, ledger: Ledger) -> None:
        if ledger.transcript == self._transcript:
            return
        self._transcript, view = ledger.transcript, view_phase(ledger)
        named = ", ".join(view.awaited) if len(view.awaited) <= _NAMED else f"{len(view.awaited)} members"
        detail = f"{view.phase}: waiting for {named}" if view.awaited else view.phase
        early = ledger.phase in _BENCHMARK
        done = _BENCHMARK.index(ledger.phase) if early and not ledger.epoch else len(_BENCHMARK)
        self._bars.update(self._benchmark, completed=done, detail=detail if early else "")
        self._bars.update(
            self._rounds, completed=ledger.settled, total=view.rounds_planned, detail="" if early else detail
        )
        news, self._ended = ledger.history[self._ended :], len(ledger.history)
        for ended in news:
            if ended.outcome in VOIDS:
                say(f"round {ended.number} is void: {VOIDS[ended.outcome]}")
        stride = max(1, view.rounds_planned // _PLAIN_LINES)
        if not remarks.is_terminal and any(ended.number % stride == 0 for ended in news):
            say(f"{ledger.settled}/{view.rounds_planned} rounds settled")


def print_report(report: Report, folder: RunFolder) -> None:
    header = ("member", "samples", "alone", "final", "gain", "reputation", "bands", "earned", "spent", "")
    rows = [
        (
            peer.name,
            peer.samples,
            f"{peer.standalone:.4f}",
            f"{peer.final:.4f}",
            f"{peer.final - peer.standalone:+.4f}",
            peer.reputation,
            peer.bands,
            peer.earned,
            peer.spent,
            _remark(peer),
        )
        for peer in report.peers
    ]
    title = f"{report.metric} on the test set: standalone, and after {report.rounds_settled} rounds"
    print_table(title, header, rows, text=(0, 9))
    if others := [name for name in report.peers[0].final_scores if name != report.metric]:
        cells = [
            (
                peer.name,
                *(f"{peer.standalone_scores[name]:.4f} > {peer.final_scores[name]:.4f}" for name in others),
            )
            for peer in report.peers
        ]
        print_table("Other measures, standalone > final", ("member", *others), cells)
    for name, scores in report.baseline_scores.items():
        print(f"{name} baseline: " + ", ".join(f"{metric} {value:.4f}" for metric, value in scores.items()))
    card = report.scorecard
    pearson = "undefined" if card.pearson is None else f"{card.pearson:.3f}"
    print(f"Pearson {pearson}, smallest gain {card.smallest_gain:+.4f}, mean gain {card.mean_gain:+.4f}")
    print(
        f"Report: {folder.page} (and {folder.report.name})\nModels: {folder.home('NAME').model}", flush=True
    )


def _remark(peer: PeerResult) -> str:
    return ", ".join(filter(None, (peer.cheat, "" if peer.trusted else peer.status)))
