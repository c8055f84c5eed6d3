"""The CPU time of an encrypted, on-chain round beside Flower's plain one; a cold start; and an idle node."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import torch
from encryption import install_rivals
from figures import publish, table
from launches import ROWS, Mark, launched, mark, write_work
from machine import describe_machine

from fairmesh.lab.experiment import prepare
from fairmesh.lab.scenario import Scenario
from fairmesh.node.choices import Choices
from fairmesh.task import read_outline

MEMBERS = 10
WARM_UP, MEASURED = 2, 8
ROUNDS = WARM_UP + MEASURED + 1  # the last round has no next one to overlap with
IDLE_SECONDS = 10
PAIRS = 3  # a shared host changes speed by a third within minutes, so the sides take turns


def per_round(first: Mark, last: Mark) -> dict[str, float]:
    return {
        "cpu_seconds": (last.cpu.total() - first.cpu.total()) / MEASURED,
        "wall_seconds": (last.seconds - first.seconds) / MEASURED,
    }


def measure_fairmesh(scratch: Path, work: list[object]) -> dict[str, float]:
    with launched(scratch / "run", *work, "--peers", MEMBERS, "--rounds", ROUNDS) as launch:
        opening, first, last = map(launch.mark_after, (1, WARM_UP, WARM_UP + MEASURED))
        if sum(peer["samples"] for peer in launch.report()["peers"]) != ROWS:
            sys.exit(f"the members did not train on {ROWS} rows")
        before = mark(launch.process)
        time.sleep(IDLE_SECONDS)
        after = mark(launch.process)
    spent, idle = last.cpu - first.cpu, after.cpu - before.cpu
    return {
        **per_round(first, last),
        "training_seconds": time_training(scratch),
        "chain_and_launcher_seconds": (spent.total() - sum(spent[pid] for pid in launch.nodes)) / MEASURED,
        "seconds_to_serve": launch.seconds_to_serve,
        "seconds_to_first_round": opening.seconds - launch.began,
        "idle_percent": 100 * max(idle[pid] for pid in launch.nodes) / (after.seconds - before.seconds),
    }


def time_training(scratch: Path) -> float:
    """A round of every member's training, repeated here, since a node doesn't time its own."""
    scenario = Scenario(peers=MEMBERS, data=(str(scratch / "rows.npz"),), split="iid")
    experiment = prepare(scenario, read_outline(scratch / "task.toml"), Choices(device="cpu"))
    learner, start = experiment.learner, time.process_time()
    for peer in experiment.peers:
        learner.train(learner.initial, peer.samples, progress=0, seed=0)
    return time.process_time() - start


def measure_flower(scratch: Path) -> dict[str, float]:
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

        began, server = time.monotonic(), start("server", MEMBERS, ROUNDS, output=subprocess.PIPE)
        while server.poll() is None and not server.net_connections():
            time.sleep(0.05)
        for number in range(MEMBERS):
            start("client", scratch / f"{number}.npz", Path(torch.__file__).parents[1])
        me, marks, training = psutil.Process(), [], []
        for _ in range(WARM_UP + MEASURED):
            line = server.stdout.readline().split()
            if line[1:] != [str(MEMBERS)]:
                sys.exit(f"Flower's round failed:\n{(scratch / 'flower.log').read_text()[-2000:]}")
            marks.append(mark(me))
            del marks[-1].cpu[me.pid]
            training.append(float(line[0]))
    return {
        **per_round(marks[WARM_UP - 1], marks[-1]),
        "training_seconds": sum(training[WARM_UP:]) / MEASURED,
        "seconds_to_first_round": marks[0].seconds - began,
    }


def to_markdown(ours: dict[str, float], flower: dict[str, float], ratios: list[float]) -> str:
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
    pairs = []
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as folder:
            ours = measure_fairmesh(Path(folder), write_work(options.data, Path(folder)))
            flower = measure_flower(Path(folder))
        pairs.append((ours["cpu_seconds"] / flower["cpu_seconds"], ours, flower))
    pairs.sort(key=lambda pair: pair[0])
    (ratio, ours, flower), ratios = pairs[PAIRS // 2], [pair[0] for pair in pairs]
    publish("performance.md", "round", markdown := to_markdown(ours, flower, ratios))
    figures = {"cpu_ratio": ratio, "cpu_ratios": ratios, "fairmesh": ours, "flower": flower}
    print(json.dumps(figures, indent=2) if options.json else markdown)


if __name__ == "__main__":
    main()
