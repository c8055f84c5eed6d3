"""The consortium guide, run as written on the four heart-disease sites, each in its own network namespace.

Needs root and iproute2. The commands are read from the guide, so the two can't drift apart.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import DOCS, publish, table
from namespaces import Host, hosts

from fairmesh.learning.recipe import read
from fairmesh.learning.samples import pool
from fairmesh.node.assembly import build_learner, split_own
from fairmesh.node.storage.store import Store
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import read_task

SITES = ("cleveland", "hungarian", "switzerland", "va")


def guide_command(name: str) -> str:
    text = (DOCS / "consortium.md").read_text().replace("\\\n", "")
    return re.findall(f"^fairmesh {name} .*$", text, re.MULTILINE)[0]


def follow_guide(network: dict[str, Host], folder: Path) -> list[dict[str, object]]:
    """Returns the members as the ledger shows them at the end."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"FAIRMESH_PASSPHRASE": "a benchmark's keys", "PATH": path}

    def start(site: str, name: str, extra: str = "") -> subprocess.Popen[str]:
        line = (
            guide_command(name).replace("cleveland.example", network[site].address).replace("cleveland", site)
        )
        command = network[site].command("sh", "-c", f"exec {line} {extra}")
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)

    def finish(process: subprocess.Popen[str]) -> str:
        output, _ = process.communicate(timeout=900)
        if process.returncode:
            raise SystemExit(f"{process.args!r} failed:\n{output}")
        return output

    environment |= {site.upper(): finish(start(site, "init")).strip() for site in SITES}
    running = [start(SITES[0], "chain")]
    try:
        print(running[0].stdout.readline() if running[0].stdout else "", finish(start(SITES[0], "convene")))
        running += [start(site, "join") for site in SITES]
        while not (folder / SITES[0] / "node.json").exists() and running[1].poll() is None:
            time.sleep(0.1)
        print(finish(start(SITES[0], "status")), *map(finish, running[1:]), sep="\n")
        for site in SITES:
            print(finish(start(site, "audit")), finish(start(site, "predict"))[:60])
        return list(json.loads(finish(start(SITES[0], "ledger", "--json")))["members"])
    finally:
        for process in running:
            process.kill()


def score(folder: Path, members: list[dict[str, object]]) -> list[list[object]]:
    task = read_task(folder / "task.toml")
    learner = build_learner(task, task.data_schema, Choices())
    holdouts = {}
    for site in SITES:
        loaded = read(str(folder / f"processed.{site}.data"), task.data_schema, task.data, learner.recipe)
        holdouts[site] = split_own(loaded.train, loaded.test, site, task.seed)[1]
    pooled, rows = pool(list(holdouts.values())), []
    for site, member in zip(SITES, members, strict=True):
        state = folder / site / "state"
        memory = Store(state, json.loads((state / "manifest.json").read_text())["owner"]).load()
        scores = [
            f"{learner.evaluate(weights, samples)[learner.metric]:.3f}"
            for samples in (holdouts[site], pooled)
            for weights in (memory.standalone, memory.best)
        ]
        scheme = str(member["url"]).partition(":")[0]
        rows.append(
            [
                site,
                member["samples"],
                len(holdouts[site]),
                scheme,
                member["status"],
                member["reputation"],
                *scores,
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds processed.cleveland.data and the rest")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch, hosts(SITES) as network:
        folder = Path(scratch)
        shutil.copytree(DOCS.parent / "examples", folder / "examples")
        for site in SITES:
            shutil.copy(data / f"processed.{site}.data", folder)
        rows = score(folder, follow_guide(network, folder))
    header = ["Site", "Rows", "Held out", "Link", "Status", "Reputation"]
    header += ["Own hold-out: standalone", "final", "Pool: standalone", "final"]
    note = (
        "Scores are accuracy, from one run. Private probes are random, so reputations and final scores vary."
    )
    print(markdown := table(header, rows))
    publish("consortium.md", "hospitals", f"{markdown}\n\n{note}")


if __name__ == "__main__":
    main()
