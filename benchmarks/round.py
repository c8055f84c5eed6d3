"""The CPU time of an encrypted, on-chain round beside Flower's plain one; a cold start; and an idle node."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from encryption import install_rivals
from figures import publish, table
from launches import ROWS, Launch, launched, mark, write_work
from machine import describe_machine

from fairmesh.lab.experiment import prepare
from fairmesh.lab.scenario import Scenario
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import read_outline

MEMBERS = 10
WARM_UP, MEASURED = 2, 8
ROUNDS = WARM_UP + MEASURED + 1  # the last round has no next one to overlap with
IDLE_SECONDS = 10
PAIRS = 3

Figures = dict[str, float]


class Side:
    """One network's processes. A shared host changes speed by a third within a minute, so the two sides
    take turns round by round, and each is suspended while the other runs."""

    def __init__(self, roots: list[psutil.Process], finish_round: Callable[[int], object]) -> None:
        self.processes = [each for root in roots for each in (root, *root.children(recursive=True))]
        self._finish_round = finish_round
        self._seconds = 0.0
        self.suspend()
        self._began = self._cpu()

    def suspend(self) -> None:
        for process in self.processes:
            process.suspend()

    def resume(self) -> None:
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def run_round(self, number: int) -> None:
        began = time.monotonic()
        self.resume()
        self._finish_round(number)
        self.suspend()
        self._seconds += time.monotonic() - began

    def per_round(self, leaving_out: Collection[int] = ()) -> Figures:
        spent = sum(seconds for pid, seconds in (self._cpu() - self._began).items() if pid not in leaving_out)
        return {"cpu_seconds": spent / MEASURED, "wall_seconds": self._seconds / MEASURED}

    def _cpu(self) -> Counter[int]:
        return Counter({process.pid: sum(process.cpu_times()[:2]) for process in self.processes})


def measure(scratch: Path, work: list[object]) -> tuple[Figures, Figures]:
    with ExitStack() as stack:
        began = time.monotonic()
        processes, rounds = stack.enter_context(flower_running(scratch))
        next(rounds)
        flower, training = {"seconds_to_first_round": time.monotonic() - began}, []
        for _ in range(1, WARM_UP):
            next(rounds)
        theirs = Side(processes, lambda _: training.append(next(rounds)))

        launch = stack.enter_context(launched(scratch / "run", *work, "--peers", MEMBERS, "--rounds", ROUNDS))
        opening, _ = map(launch.mark_after, (1, WARM_UP))
        ours = Side([launch.process], launch.mark_after)
        stack.callback(ours.resume)
        for number in range(WARM_UP + 1, WARM_UP + MEASURED + 1):
            theirs.run_round(number)
            ours.run_round(number)
        flower |= theirs.per_round() | {"training_seconds": sum(training) / MEASURED}
        fairmesh = ours.per_round() | {
            "chain_and_launcher_seconds": ours.per_round(leaving_out=launch.nodes)["cpu_seconds"],
            "seconds_to_serve": launch.seconds_to_serve,
            "seconds_to_first_round": opening.seconds - launch.began,
        }
        ours.resume()
        fairmesh["idle_percent"] = idle_percent(launch)
    return fairmesh | {"training_seconds": time_training(scratch)}, flower


def idle_percent(launch: Launch) -> float:
    if sum(peer["samples"] for peer in launch.report()["peers"]) != ROWS:
        sys.exit(f"the members did not train on {ROWS} rows")
    before = mark(launch.process)
    time.sleep(IDLE_SECONDS)
    after = mark(launch.process)
    return 100 * max((after.cpu - before.cpu)[pid] for pid in launch.nodes) / (after.seconds - before.seconds)


def time_training(scratch: Path) -> float:
    """A round of every member's training, repeated here, since a node doesn't time its own."""
    scenario = Scenario(peers=MEMBERS, data=(str(scratch / "rows.npz"),), split="iid")
    experiment = prepare(scenario, read_outline(scratch / "task.toml"), Choices(device="cpu"))
    learner, start = experiment.learner, time.process_time()
    for peer in experiment.peers:
        learner.train(learner.initial, peer.samples, progress=0, seed=0)
    return time.process_time() - start


@contextmanager
def flower_running(scratch: Path) -> Iterator[tuple[list[psutil.Process], Iterator[float]]]:
    """Its processes, and the clients' training time as each round ends."""
    rows = np.load(scratch / "rows.npz")
    shards = zip(*(np.split(rows[name][:ROWS], MEMBERS) for name in ("x_train", "y_train")), strict=True)
    for number, (x, y) in enumerate(shards):
        np.savez(scratch / f"{number}.npz", x=x, y=y)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    script = [install_rivals(), Path(__file__).with_name("round_flower.py")]
    environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    with ExitStack() as stack, (scratch / "flower.log").open("w") as log:

        def start(role: str, *arguments: object, output: int | None = None) -> psutil.Popen:
            command = [*script, role, f"{host}:{port}", *map(str, arguments)]
            process = psutil.Popen(command, stdout=output or log, stderr=log, env=environment, text=True)
            stack.callback(process.wait)
            stack.callback(lambda: process.poll() is None and process.kill())
            return process

        def rounds() -> Iterator[float]:
            while (line := server.stdout.readline().split())[1:] == [str(MEMBERS)]:
                yield float(line[0])
            sys.exit(f"Flower's round failed:\n{(scratch / 'flower.log').read_text()[-2000:]}")

        server = start("server", MEMBERS, ROUNDS, output=subprocess.PIPE)
        while server.poll() is None and not server.net_connections():
            time.sleep(0.05)
        packages = Path(torch.__file__).parents[1]
        clients = [start("client", scratch / f"{number}.npz", packages) for number in range(MEMBERS)]
        yield [server, *clients], rounds()


def to_markdown(ours: Figures, flower: Figures, ratios: list[float]) -> str:
    titles = {
        "cpu_seconds": "CPU seconds a round, all processes",
        "training_seconds": "of which training",
        "chain_and_launcher_seconds": "of which the chain and the launcher",
        "wall_seconds": "Seconds a round",
        "seconds_to_serve": "Seconds from a cold start until ten nodes serve",
        "seconds_to_first_round": "Seconds from a cold start until the first round ends",
        "idle_percent": "The busiest idle node, % of a core",
    }
    rows = [
        [title, *(f"{side[name]:.2f}" if name in side else "" for side in (ours, flower))]
        for name, title in titles.items()
    ]
    rows.insert(3, ["`cpu_ratio`", f"{ratios[PAIRS // 2]:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", ""])
    return f"{table(('', 'fairmesh', 'Flower 1.42.0'), rows)}\n\n{describe_machine()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    install_rivals()
    pairs = []
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as folder:
            ours, flower = measure(Path(folder), write_work(options.data, Path(folder)))
        pairs.append((ours["cpu_seconds"] / flower["cpu_seconds"], ours, flower))
    pairs.sort(key=lambda pair: pair[0])
    (ratio, ours, flower), ratios = pairs[PAIRS // 2], [pair[0] for pair in pairs]
    publish("performance.md", "round", markdown := to_markdown(ours, flower, ratios))
    figures = {"cpu_ratio": ratio, "cpu_ratios": ratios, "fairmesh": ours, "flower": flower}
    print(json.dumps(figures, indent=2) if options.json else markdown)


if __name__ == "__main__":
    main()
