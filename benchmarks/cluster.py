"""Check that `sweep` and `simulate` give the same results on Ray as without it. Needs root and the ray extra.

Ray runs in network namespaces that reach only each other: as a cluster of two nodes, and as `--ray local`.
A node of a cluster looks for a route to a public DNS server to learn its own address; here it finds none.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from figures import parse, table
from namespaces import Host, hosts, lacking

from fairmesh.lab.cluster import NO_PLAIN_HTTP

RUN = ["--peers", "4"]
GRID = ["--mechanism", "match", "--mechanism", "bands", "--seed", "0", "--seed", "1"]
COMMANDS = {"sweep": [*RUN, *GRID, "--rounds", "5"], "simulate": RUN}
TINY = {"sweep": ["--peers", "3", "--rounds", "1", "--samples", "300"]}


def start_node(stack: ExitStack, host: Host, scratch: Path, *options: str) -> psutil.Popen:
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus", "1", *options]
    command += ["--node-ip-address", host.address, "--disable-usage-stats"]
    node = psutil.Popen(host.command(*command), stdout=subprocess.PIPE, text=True, cwd=scratch)
    stack.callback(node.wait)
    stack.callback(node.terminate)
    if not any("--block" in line for line in node.stdout):
        sys.exit("a Ray node did not start")
    return node


def is_working(node: psutil.Process) -> bool:
    """Ray names a worker's process after its job."""
    for child in node.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name().startswith("ray::_run"):
                return True
    return False


def results(
    host: Host,
    scratch: Path,
    command: str,
    work: list[str],
    ray: str | None,
    nodes: Collection[psutil.Process] = (),
) -> dict[str, bytes]:
    out, idle = scratch / f"{command}-{ray}", set(nodes)
    options = [*work, "--out", str(out), *(["--ray", ray] if ray else [])]
    line = host.command(sys.executable, "-m", "fairmesh", command, *options)
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            idle = {node for node in idle if not is_working(node)}
            time.sleep(0.2)
    if run.returncode or idle:
        sys.exit(f"{command} ended with status {run.returncode}, and {len(idle)} nodes did no work")
    files = [path for name in ("sweep.csv", "report.json", "*.safetensors") for path in out.rglob(name)]
    return {str(path.relative_to(out)): path.read_bytes() for path in files}


def main() -> None:
    options, page = parse(argparse.ArgumentParser(description=__doc__), "performance.md")
    if not page.can_run("the clusters", lacking() if find_spec("ray") else "the ray extra"):
        return
    commands, rows = TINY if options.tiny else COMMANDS, []
    with tempfile.TemporaryDirectory() as folder, hosts(["head", "second"]) as network, ExitStack() as nodes:
        host, scratch = network["head"], Path(folder)
        expected = {
            command: results(host, scratch, command, work, None) for command, work in commands.items()
        }

        def compare(command: str, ray: str, cluster: str, *nodes: psutil.Process) -> None:
            found = results(host, scratch, command, commands[command], ray, nodes)
            if found != expected[command]:
                sys.exit(f"{command} gives other results on {cluster}")
            rows.append((f"`{command}`", cluster, len(found)))

        os.environ["RAY_TMPDIR"] = folder
        compare("sweep", "local", "`--ray local`")
        if not options.tiny:  # two nodes take long to start
            os.environ.update(NO_PLAIN_HTTP, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())
            address = f"{host.address}:6379"
            head = start_node(nodes, host, scratch, "--head", "--include-dashboard=false")
            second = start_node(nodes, network["second"], scratch, "--address", address)
            for command in commands:
                compare(command, address, "two nodes", head, second)
    page.show("cluster", table(("Command", "Cluster", "Files equal to those without Ray"), rows))


if __name__ == "__main__":
    main()
