"""`fairmesh ledger`, report.html and shell completion."""

import csv
import html
import io
import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from fairmesh.cli import run
from fairmesh.commands import exploring
from fairmesh.explorer.transactions import Query
from fairmesh.lab import history
from fairmesh.lab.simulated_ledger import SimulatedLedger
from fairmesh.protocol.ledger.state import Phase
from tests.chain.play import account, answer, next_member, terms
from tests.networks import FAIRMESH, models_of, report_of

pytestmark = pytest.mark.xdist_group("ledger")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    (folder / "task.toml").write_text("[model]\nhidden = [24]\n")
    options = "--peers 4 --rounds 3 --seed 3 --samples 400 --split iid --cheat free-rider:1"
    assert run(["simulate", *options.split(), "--task", f"{folder}/task.toml", "--out", f"{folder}/run"]) == 0
    return folder / "run"


def replayed(size, until, **first):
    """A replay of well-behaved founders, of whom the first registers with the given details."""

    def replay(observe):
        chain = SimulatedLedger(terms(size))
        while (ledger := chain.ledger).phase != until:
            member = next_member(ledger)
            changes = first if (member, ledger.phase) == (0, Phase.GATHERING) else {}
            observe(ledger, chain._apply(account(member).address, answer(ledger, member, **changes)))
        return ledger

    return replay


def test_the_overview_and_the_explanation_say_why_a_member_is_out(out, cli):
    (rider,) = (peer["name"] for peer in report_of(out)["peers"] if peer["cheat"])
    assert re.search(f"{rider} +expelled +the benchmark gave it", cli("ledger", out)[1])
    assert f"{rider} was expelled" in cli("ledger", out, "--explain", rider)[1]
    assert f"{rider} is out (expelled)" in cli("ledger", out, "--member", rider)[1]
    assert "Round 2: settled" in cli("ledger", out, "--round", 2)[1]


def test_the_ledger_speaks_of_tiers_and_rows_and_never_of_bands(out, cli):
    peer = next(peer for peer in report_of(out)["peers"] if not peer["cheat"])
    overview, round_, told = (
        cli("ledger", out, *options)[1] for options in ((), ("--round", 3), ("--explain", peer["name"]))
    )
    assert re.search(f"{peer['name']} +trusted .* {peer['effective_rows']} +{peer['tier']} ", overview)
    assert re.search(f"{peer['name']} +{peer['tier']} +{peer['effective_rows']} ", round_)
    assert f"{peer['name']} gave {peer['effective_rows']} rows. Its model learnt from" in told
    assert "band" not in overview + round_ + told


def test_csv_and_json_agree_with_the_report(out, cli):
    rows = list(csv.DictReader(io.StringIO(cli("ledger", out, "--csv")[1])))
    for peer in report_of(out)["peers"]:
        assert sum(int(row["earned"] or 0) for row in rows if row["member"] == peer["name"]) == peer["earned"]
    last = json.loads(cli("ledger", out, "--json", "--transaction", rows[-1]["hash"][:14])[1])
    assert last["events"][-1]["text"] == "the task is finished"


def test_follow_prints_each_transaction_of_a_growing_simulation_once(out, cli, tmp_path, monkeypatch):
    journal = shutil.copytree(out, tmp_path / "run") / "chain" / "calls.jsonl"
    whole = journal.read_bytes()
    journal.write_bytes(whole[: len(whole) // 3])
    monkeypatch.setattr(
        history.time, "sleep", lambda _: journal.write_bytes(whole[: 2 * journal.stat().st_size])
    )
    assert cli("ledger", tmp_path / "run", "--follow", "--csv") == cli("ledger", out, "--csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--explain", "nobody"), "no member is called 'nobody'"),
        (("--member", "\x1b[2J", "--csv"), "no member is called"),
        (("--round", 9), "transactions matches"),
        (("--transaction", "xyz"), "neither"),
        (("--csv", "--json"), "not both"),
        (("--explain", "peer-1", "--follow"), "--explain"),
        (("--contract", "0x1"), "either DIR"),
    ],
)
def test_what_ledger_refuses(out, refusal, options, cause):
    assert cause in refusal("ledger", out, *options)


def test_fifty_members_take_two_lines_each(capsys):
    exploring.show(replayed(50, Phase.READYING), None, as_json=False)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("peer-49 ") for line in lines) == 2
    assert len(lines) < 125


def test_a_members_words_stay_text_in_the_terminal(capsys):
    replay = replayed(3, Phase.PROBING, url="\x1b[2J\x9b[bold]<script>\n".encode())
    exploring.list_transactions(replay, Query(transaction="1"), "text", follow=False)
    output = capsys.readouterr().out
    assert "[bold]<script>" in output and all(line.isprintable() for line in output.split("\n"))


def test_the_report_says_how_to_get_the_same_models(out, cli, tmp_path, monkeypatch):
    page = (out / "report.html").read_text()
    command, settings = (
        html.unescape(text) for text in re.findall("<pre id=.*?>(.*?)</pre>", page, re.DOTALL)
    )
    assert "[schema" not in settings and "[ledger]" not in settings
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.toml").write_text(settings)
    assert cli(*shlex.split(command)[1:], "--out", "again")[0] == 0
    assert models_of(tmp_path / "again") == models_of(out) != {}


def test_the_shell_can_complete_options():
    words = {"_FAIRMESH_COMPLETE": "complete_bash", "COMP_WORDS": "fairmesh ledger --ex", "COMP_CWORD": "2"}
    assert subprocess.check_output(FAIRMESH, env=os.environ | words, text=True).split() == ["--explain"]
