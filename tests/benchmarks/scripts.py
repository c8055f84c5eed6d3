"""Runs a script as `python SCRIPT` would, but in a fork that has imported torch, to save seconds."""

import os
import runpy
import sys
import traceback
from contextlib import suppress
from typing import NamedTuple

import psutil

_LIMIT_SECONDS = 900


class Ended(NamedTuple):
    status: object  # as given to `sys.exit`
    output: str
    errors: str


def run_script(nursery, folder, script, *arguments):
    logs = [folder / "stdout", folder / "stderr"]
    process, pipe = nursery.start(_as_main, (script, arguments, logs))
    try:
        status = pipe.recv() if pipe.poll(_LIMIT_SECONDS) else "it took too long"
    finally:
        pipe.close()
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
    return Ended(status, *(log.read_text() for log in logs))


def _as_main(job, parent):
    script, arguments, logs = job
    for stream, log in zip((sys.stdout, sys.stderr), logs, strict=True):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    sys.argv, status = [str(script), *arguments], 0
    sys.path.insert(0, str(script.parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        status = end.code or 0
    except Exception:
        status = traceback.format_exc()
    sys.stdout.flush()
    parent.send(status)
