"""Mechanisms by name, and the example of one that a package adds."""

import tomllib
from pathlib import Path

import pytest

from fairmesh.crypto.masks import release_size
from fairmesh.lab.folder import RunFolder
from fairmesh.lab.history import replay_folder
from fairmesh.mechanisms.catalog import MECHANISMS, parameters_of
from fairmesh.mechanisms.settings import MechanismSettings
from fairmesh.node.storage.manifest import owner_of
from fairmesh.node.storage.store import Store
from tests.mechanisms.watching import network_for
from tests.networks import install, started

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_mechanism"
OPTIONS = ("--mechanism", "tickets", "--peers", 3, "--samples", 300, "--rounds", 3, "--split", "pow")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    faulty = {"odd": "json:loads", "gone": "nowhere:X", "match": "json:loads"}
    install(
        tmp_path,
        monkeypatch,
        EXAMPLE,
        "fairmesh.mechanisms",
        project["entry-points"]["fairmesh.mechanisms"] | faulty,
    )


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_printed_section_reads_back_the_same(cli, name):
    section = MechanismSettings(**tomllib.loads(cli("mechanisms", name)[1])["mechanism"])
    assert section.parameters
    assert parameters_of(section) == parameters_of(MechanismSettings(name=name))


def test_the_list_starts_with_the_default_and_survives_faulty_packages(installed, cli, refusal):
    rows = [line.split() for line in cli("mechanisms")[1].splitlines() if line.strip()]
    first = next(row for row in rows if row[0] in MECHANISMS)
    assert first[:2] == ["match", "shared-sum"]
    assert ["tickets", "shared-sum"] in [row[:2] for row in rows]
    assert "must be a Design" in refusal("mechanisms", "odd")
    assert "can't load the mechanism gone" in refusal("mechanisms", "gone")
    assert "there is no mechanism 'os:system'" in refusal("mechanisms", "os:system")


def check_tickets(out):
    """The endowment pays for two rounds. The third is for those whose first wage was a ticket's worth."""
    ledger = replay_folder(out)
    rows, last = [entry.samples for entry in ledger.members], ledger.history[-1]
    assert max(rows) > 2 * min(rows)
    capped = [min(count, 2 * min(rows)) for count in rows]
    wages = [trade.earned for trade in ledger.history[1].trades.values()]
    assert wages == pytest.approx([300 * count / sum(capped) for count in capped], abs=1)
    payers = [member for member, wage in enumerate(wages) if wage >= 100]
    assert 0 < len(payers) < 3
    assert {len(keys) for keys in last.releases.values()} == {release_size(len(payers))}
    for member, entry in enumerate(ledger.members):
        bought = 3 if member in payers else 2
        assert entry.spent == 100 * bought
        assert entry.credits == 200 + wages[member] + last.trades[member].earned - entry.spent
        stored = Store(RunFolder(out).home(entry.name).state, owner_of(ledger, entry.address)).load()
        assert stored.mechanism["held"].unique().tolist() == [bought]
    assert ledger.pool + sum(entry.credits for entry in ledger.members) == 600


def test_an_installed_mechanism_sets_its_own_price(installed, cli, tmp_path):
    assert cli("simulate", *OPTIONS, "--out", tmp_path / "run")[0] == 0
    check_tickets(tmp_path / "run")


def test_when_nobody_can_pay_nobody_gets_anything(installed):
    network = network_for("tickets", {"endowment": 99})
    network.run()
    assert network.chain.ledger.settled == 2
    for core in network.cores:
        assert core.state.entry.credits == 99
        assert core.state.checkpoint.general.values.equal(core.state.site.learner.initial.values)


@pytest.mark.xdist_group("launch")
def test_the_contract_enforces_that_price_on_a_real_chain(installed, cli, tmp_path):
    with started("launch", *OPTIONS, "--out", tmp_path / "run", log=tmp_path / "log") as process:
        assert process.wait(300) == 0, (tmp_path / "log").read_text()
    assert cli("audit", tmp_path / "run")[0] == 0
    check_tickets(tmp_path / "run")
