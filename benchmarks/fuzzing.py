"""atheris on the parsers, and schemathesis on a live node's REST API. Both come from pip."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from figures import table

CPU_SECONDS, EXAMPLES = 6, 20  # for each parser, and for each route


def lacking() -> str | None:
    return None if find_spec("atheris") and find_spec("schemathesis") else "the benchmarks extra"


def _fuzz(
    name: str, target: tuple[list[bytes], Callable[[bytes], None]], folder: Path, seconds: float
) -> None:
    """Never returns: libFuzzer ends the process."""
    import atheris

    seeds, feed = target
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    words = {b"NaN", b"1e999", b"nan", b"inf", b"-1", b"null", b"true", b"9" * 30, b"[]", b"{}", b"\\u0000"}
    (folder / "words").write_text("".join('"{}"\n'.format("".join(f"\\x{b:02x}" for b in w)) for w in words))
    end, runs = time.process_time() + seconds, 0

    def attempt(data: bytes) -> None:
        nonlocal runs
        feed(data)
        runs += 1
        if runs > len(seeds) and time.process_time() > end:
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


def fuzz_parsers(seconds: float) -> None:
    import atheris
    import torch  # before the instrumenting begins

    torch.set_num_threads(1)
    with atheris.instrument_imports(include=["fairmesh"]):
        from parsers import TARGETS
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, build in TARGETS.items():
            work = name, build(Path(scratch)), Path(tempfile.mkdtemp(dir=scratch)), seconds
            process = multiprocessing.get_context("fork").Process(target=_fuzz, args=work)
            process.start()
            process.join()
            if process.exitcode:
                failed.append(name)
    sys.exit(f"the fuzzer broke: {', '.join(failed)}" if failed else 0)


def _fuzz_api(tiny: bool) -> int:
    from swarm import Quiet, require, swarm

    from fairmesh.files import read_versioned

    with swarm(4, 2) as run:
        run.launch.train(Quiet(), with_baselines=False)
        node = read_versioned(run.folder.network)["peers"][0]
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"
        amount = "1 --phases fuzzing" if tiny else EXAMPLES
        options = f"--checks {checks} --max-examples {amount} --seed 1 --no-color --continue-on-failure"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{node['url']}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {node['token']}", *options.split()]
        done = subprocess.run(command, cwd=run.folder.path, capture_output=True, text=True)
    require(done.returncode == 0, done.stdout + done.stderr)
    return int(re.findall(r"(\d+) generated", done.stdout)[-1])


def measure(tiny: bool) -> str:
    # In a process of its own, where fairmesh is yet to be imported.
    code = f"import fuzzing; fuzzing.fuzz_parsers({0.1 if tiny else CPU_SECONDS})"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr + done.stdout)  # atheris prints its traceback on stdout
    rows = [[name, "atheris", f"{runs:,}"] for name, runs in map(json.loads, done.stdout.splitlines())]
    rows.append(["REST API", "schemathesis", f"{_fuzz_api(tiny):,}"])
    return table(["Input", "Tool", "Inputs tried, with no finding"], rows)
