"""Make the archive in tests/released with a checkout of a release: pin_release.py CHECKOUT ARCHIVE."""

import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import psutil

PASSPHRASE = "released"
SMALL = ("--task", "outline.toml", "--data", "rows.csv", "--label", "kind", "--peers", "3", "--rounds")
OUTLINE = '[model]\nname = "mlp"\nhidden = [8]\n\n[training]\nbatch_size = 8\n\n[probes]\ncount = 3000\n'
CHEAT = ("--peers", "4", "--cheat", "sign-flip:1")  # so that opinions of conduct are posted
FINISHED = {
    "bands": ("launch", *SMALL, "2"),
    "unlabelled": ("launch", *SMALL, "2", "--probes", "private", "--peers", "5", "--epsilon", "50"),
    "wages": ("launch", *SMALL, "3", "--mechanism", "kang", "--split", "iid", *CHEAT),
    "pairwise": ("launch", *SMALL, "2", "--mechanism", "fppdl"),
    "simulated": ("simulate", *SMALL, "3", "--baselines"),
    "simulated-wages": ("simulate", *SMALL, "3", "--mechanism", "xiong"),
    "simulated-personal": ("simulate", *SMALL, "2", "--mechanism", "ditto"),
}
INTERRUPTED = {"killed-launch": ("launch", *SMALL, "500"), "killed-simulation": ("simulate", *SMALL, "500")}
FAIRMESH = (sys.executable, "-m", "fairmesh")


def write_rows(path: Path, count: int, seed: int) -> None:
    rng, kinds = random.Random(seed), ("ash", "elm", "oak")
    lines = ["height,girth,shade,kind"]
    for kind in rng.choices(range(3), k=count):
        height, girth = rng.gauss(kind, 0.6), rng.gauss(kind % 2, 0.5)
        lines.append(f"{height:.2f},{girth:.2f},{rng.choice(['low', 'high'])},{kinds[kind]}")
    path.write_text("\n".join(lines) + "\n")


def run(*arguments: str) -> str:
    return subprocess.run([*FAIRMESH, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def kill_in_third_round(name: str, arguments: tuple[str, ...]) -> None:
    process = psutil.Popen([*FAIRMESH, *arguments, "--out", name])
    manifest = Path(name, "peers", "peer-1", "state", "manifest.json")
    while not (manifest.exists() and '"round": 2' in manifest.read_text()):
        if process.poll() is not None:
            sys.exit(f"{name} ended before it could be killed")
        time.sleep(0.005)
    family = [process, *process.children(recursive=True)]
    for member in family:
        member.kill()
    psutil.wait_procs(family, timeout=5)


def make() -> None:
    """In the present folder, so that every path that gets stored is relative."""
    write_rows(Path("rows.csv"), 900, seed=0)
    write_rows(Path("new.csv"), 30, seed=1)
    Path("outline.toml").write_text(OUTLINE)
    printed = Path("printed")
    printed.mkdir()
    for name, arguments in FINISHED.items():
        run(*arguments, "--out", name)
        (printed / f"{name}.predict.csv").write_text(run("predict", f"{name}/peers/peer-1/model", "new.csv"))
    for name, arguments in INTERRUPTED.items():
        kill_in_third_round(name, arguments)
    for name in FINISHED | INTERRUPTED:
        (printed / f"{name}.ledger.csv").write_text(run("ledger", name, "--csv"))
        (printed / f"{name}.audit.txt").write_text(run("audit", name))
    (printed / "wages.after.toml").write_text(run("mechanisms", "kang", "--after", "wages"))
    (printed / "init.txt").write_text(run("init", "member"))
    founders = [word for digit in "12" for word in ("--founder", "0x" + digit * 40)]
    run("convene", "member", *SMALL[:6], *founders, "--out", "draft.toml")
    for log in Path().rglob("node.log"):
        log.unlink()


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    checkout, archive = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ |= {
        "PYTHONPATH": str(checkout),
        "PYTHONDONTWRITEBYTECODE": "1",
        "FAIRMESH_PASSPHRASE": PASSPHRASE,
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make()
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(".", filter=anonymous)
