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

from figures import DOCS, parse, table
from namespaces import Host, hosts, lacking
from stand_ins import SITES, write_heart

from fairmesh.learning.recipe import read
from fairmesh.learning.samples import pool
from fairmesh.node.assembly import build_learner, split_own
from fairmesh.node.storage.store import Store
from fairmesh.protocol.core.choices import Choices
from fairmesh.task import read_task


def guide_command(name: str) -> str:
    text = (DOCS / "consortium.md").read_text().replace("\\\n", "")
    return re.findall(f"^fairmesh {name} .*$", text, re.MULTILINE)[0]


def follow_guide(network: dict[str, Host], folder: Path, tiny: bool) -> list[dict[str, object]]:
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
        print(
            running[0].stdout.readline() if running[0].stdout else "",
            finish(start(SITES[0], "convene", "--rounds 2" * tiny)),
        )
        running += [start(site, "join") for site in SITES]
        while not (folder / SITES[0] / "node.json").exists() and running[1].poll() is None:
            time.sleep(0.1)
        print(finish(start(SITES[0], "status")), *map(finish, running[1:]), sep="\n")
        for site in SITES[:1] if tiny else SITES:
            print(finish(start(site, "audit")), finish(start(site, "predict"))[:60])
        return list(json.loads(finish(start(SITES[0], "ledger", "--json")))["members"])
    finally:
        for process in running:
            process.terminate()  # so that the chain's command ends its own child
            process.wait()


def score(folder: Path, members: list[dict[str, object]]) -> str:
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
        models = ((holdouts[site], memory.standalone), (holdouts[site], memory.best))
        models += ((pooled, memory.standalone), (pooled, memory.general))
        scores = [learner.evaluate(weights, samples).get(learner.metric) for samples, weights in models]
        standing = (member[name] for name in ("claim", "reputation", "tier", "status"))
        link = str(member["url"]).partition(":")[0]
        cells = ("" if each is None else f"{each:.3f}" for each in scores)
        rows.append([site, member["samples"], len(holdouts[site]), link, *standing, *cells])
    header = ["Site", "Rows", "Held out", "Link", "Claim", "Reputation", "Tier", "Status"]
    header += ["Own hold-out: `standalone`", "`model`", "Pool: `standalone`", "`general`"]
    return f"{table(header, rows)}\n\nScores are {learner.metric}, from one run."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder of UCI's processed.*.data files")
    options, page = parse(parser, "consortium.md", needs=["data"])
    if not page.can_run("the hospitals", lacking()):
        return
    with tempfile.TemporaryDirectory() as scratch, hosts(SITES) as network:
        folder = Path(scratch)
        shutil.copytree(DOCS.parent / "examples", folder / "examples")
        if options.tiny:
            write_heart(folder)
        else:
            for site in SITES:
                shutil.copy(options.data / f"processed.{site}.data", folder)
        page.show("hospitals", score(folder, follow_guide(network, folder, options.tiny)))


if __name__ == "__main__":
    main()
