"""Other projects' code. Flower's pins clash with fairmesh's, so it runs in an environment of its own."""

import json
import subprocess
import sys
import venv
from pathlib import Path

from platformdirs import user_cache_path

PINS = ["flwr==1.42.0", "tenseal==0.3.18", "phe==1.5.0", "gmpy2==2.3.2"]
_HOME = user_cache_path("fairmesh") / "encryption-rivals"
_PYTHON, _STAMP = _HOME / "bin" / "python", _HOME / "installed.json"


def lacking() -> str | None:
    installed = _STAMP.exists() and json.loads(_STAMP.read_text()) == PINS
    return None if installed else "their environment, which `make rivals` installs"


def install() -> None:
    if lacking():
        print(f"Installing {', '.join(PINS)} into {_HOME}", file=sys.stderr)
        venv.create(_HOME, clear=True, symlinks=True, with_pip=True)
        if subprocess.run([_PYTHON, "-m", "pip", "install", "--quiet", *PINS], stdout=sys.stderr).returncode:
            sys.exit("pip could not install the rivals")
        _STAMP.write_text(json.dumps(PINS))


def command(script: str, *arguments: object) -> list[str]:
    return [str(word) for word in (_PYTHON, Path(__file__).with_name(script), *arguments)]
