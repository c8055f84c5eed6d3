"""Bad input gets one line that names the cause, and a non-zero exit."""

import subprocess
import sys

import pytest

from tests.chains import free_port
from tests.networks import FAIRMESH

QUICK = ("--peers", 3, "--samples", 300, "--split", "iid", "--rounds", 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--peers 2", "at least 3 peers"),
        ("--peers 1000", "the most is 256"),
        ("--peers many", "--peers"),
        ("--perrs 5", "--perrs"),
        ("--rounds 0", "rounds"),
        ("--seed -1", "seed"),
        ("--split dir:0", "ALPHA"),
        ("--split zipf", "zipf"),
        ("--samples 999999", "999999"),
        ("--mechanism magic", "magic"),
        ("--model resnet", "resnet"),
        ("--model missing.py:build", "missing.py"),
        ("--cheat free-rider", "KIND:COUNT"),
        ("--cheat thief:1", "thief"),
        ("--cheat liar:5", "none of the 5 peers"),
        ("--data nowhere.csv", "nowhere.csv"),
        ("--data digits --data digits --peers 3", "need one --data or 3"),
        ("--sharing 0.5", "once for each"),
        ("--device tpu", "tpu"),
        ("--task nowhere.toml", "nowhere.toml"),
    ],
)
def test_a_bad_option(refusal, tmp_path, options, cause):
    assert cause in refusal("simulate", *options.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"rounds = ", "not valid TOML"),
        (b"ruonds = 3", "ruonds: no such setting"),
        (b"[training]\nepochs = -1", "training.epochs"),
        (b"[mechanism.parameters]\ngreed = 1", "greed"),
        (b"version = 9", "version 9"),
        ("rounds = 3".encode("utf-16"), "UTF-8"),
        (b"#" * (5 << 20), "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_task_file(refusal, tmp_path, content, cause):
    (tmp_path / "task.toml").write_bytes(content)
    assert cause in refusal("simulate", "--task", tmp_path / "task.toml", "--out", tmp_path / "run")


def test_an_out_that_holds_another_task_is_left_as_it_is(cli, refusal, tmp_path):
    out = tmp_path / "run"
    assert cli("simulate", *QUICK, "--out", out)[0] == 0
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    for change in (("--rounds", 2), ("--seed", 1), ("--peers", 4), ("--split", "pow"), ("--model", "linear")):
        assert "holds another task" in refusal("simulate", *QUICK, *change, "--out", out)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_an_out_that_holds_other_files(refusal, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "holds other files" in refusal("simulate", "--out", tmp_path)
    assert "thesis.txt" in refusal("simulate", *QUICK, "--out", tmp_path / "thesis.txt")


def test_an_unreachable_chain(refusal, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    command = [*FAIRMESH, "launch", "--rpc", url, "--out", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert f"can't reach the chain at {url}" in result.stderr
    assert "can't reach" in refusal("ledger", "--rpc", url, "--contract", "0x" + "11" * 20)


@pytest.mark.parametrize("command", ["ledger", "audit", "status"])
def test_a_folder_that_holds_nothing(refusal, tmp_path, command):
    assert str(tmp_path) in refusal(command, tmp_path)


def test_commands_that_need_no_model_import_no_torch():
    modules = "fairmesh.cli, fairmesh.lab.audit, fairmesh.explorer.views, fairmesh.crypto.identity"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True
    )
