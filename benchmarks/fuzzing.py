"""atheris on the parsers, and schemathesis on a live node's REST API. Both come from pip."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CPU_SECONDS = 6  # for each parser
EXAMPLES = 20  # for each route


def _fuzz(name: str, folder: Path) -> None:
    """Never returns: libFuzzer ends the process."""
    import atheris
    from parsers import TARGETS

    seeds, feed = TARGETS[name](folder)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    words = {b"NaN", b"1e999", b"nan", b"inf", b"-1", b"null", b"true", b"9" * 30, b"[]", b"{}", b"\\u0000"}
    (folder / "words").write_text("".join('"{}"\n'.format("".join(f"\\x{b:02x}" for b in w)) for w in words))
    end, runs = time.process_time() + CPU_SECONDS, 0

    def attempt(data: bytes) -> None:
        nonlocal runs
        feed(data)
        runs += 1
        if time.process_time() > end:
            print(json.dumps([name, runs]), flush=True)
            os._exit(0)

    options = [
        "-seed=1",
        "-max_len=8192",
        "-verbosity=0",
        f"-dict={folder}/words",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup([name, str(corpus), *options], attempt)
    atheris.Fuzz()


def _fuzz_parsers() -> None:
    import atheris
    import torch  # noqa: F401 - before the instrumenting begins

    with atheris.instrument_imports(include=["fairmesh"]):
        from parsers import TARGETS
    failed = []
    for name in sys.argv[1:] or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            process = multiprocessing.get_context("fork").Process(target=_fuzz, args=(name, Path(scratch)))
            process.start()
            process.join()
            if process.exitcode:
                failed.append(name)
    sys.exit(f"the fuzzer broke: {', '.join(failed)}" if failed else 0)


def _fuzz_api() -> int:
    from swarm import Quiet, require, swarm

    from fairmesh.files import read_versioned

    with swarm(4, 2) as run:
        run.launch.train(Quiet(), with_baselines=False)
        node = read_versioned(run.folder.network)["peers"][0]
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"
        options = f"--checks {checks} --max-examples {EXAMPLES} --seed 1 --no-color --continue-on-failure"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{node['url']}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {node['token']}", *options.split()]
        done = subprocess.run(command, cwd=run.folder.path, capture_output=True, text=True)
    require(done.returncode == 0, done.stdout + done.stderr)
    return int(re.findall(r"(\d+) generated", done.stdout)[-1])


def measure() -> str:
    from figures import table

    # In a process of its own, where fairmesh is yet to be imported.
    done = subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(done.stdout)  # where atheris prints the traceback
    rows = [[name, "atheris", f"{runs:,}"] for name, runs in map(json.loads, done.stdout.splitlines())]
    rows.append(["REST API", "schemathesis", f"{_fuzz_api():,}"])
    return table(["Input", "Tool", "Inputs tried, with no finding"], rows)


if __name__ == "__main__":
    _fuzz_parsers()
