"""The core's last step, which fits the federation's model to a member's own rows."""

from dataclasses import replace

import pytest
import torch

from fairmesh.lab.simulated_ledger import SimulatedLedger, made_up_accounts
from fairmesh.lab.simulator import SimulatedNode, Simulator, build_core
from fairmesh.mechanisms.match.fingerprint import FingerprintScorer
from fairmesh.protocol.core.checkpoint import Checkpoint
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.messages import Ordered
from fairmesh.protocol.core.state import State
from fairmesh.protocol.ledger.calls import Vouch
from fairmesh.protocol.ledger.opinions import SCALE, Opinion
from fairmesh.protocol.ledger.state import Phase, Status
from tests.networks import small_experiment, small_network

FITTING = "fitting the model to its own rows"


def with_a_leader():
    """Member 0 trains on alone as it finishes, so finishing twice would give it another model."""
    return small_network(4, sharing=[1, 0.4, 0.4, 0.4])


@pytest.fixture(scope="module")
def undisturbed():
    network = with_a_leader()
    network.run()
    return network.nodes[0].saved


def test_a_finished_member_has_all_three_models_and_scores_the_fitted_one(undisturbed):
    facts = undisturbed.facts
    assert undisturbed.best is undisturbed.fitted
    assert not torch.equal(undisturbed.general.values, undisturbed.standalone.values)
    assert facts.choice and facts.latest_scores == facts.fitted_scores != {}


@pytest.mark.parametrize(
    "moment",
    [
        lambda state: state.ledger.phase == Phase.FINISHED and state.checkpoint.facts.offered,
        lambda state: state.computing and state.computing.name == FITTING,
        lambda state: state.checkpoint.fitted,
    ],
    ids=["before", "during", "after"],
)
def test_a_crash_around_the_fitting_changes_no_model(undisturbed, moment):
    network = with_a_leader()
    first = network.nodes[0]

    def crash():
        old = first.core.state
        if network.nodes[0] is first and moment(old):
            state = State(old.profile, old.choices, old.site, old.mechanism, old.ledger, first.saved)
            network.nodes[0] = SimulatedNode(network, 0, Core(state))
            network.nodes[0].read_mail()

    network.run(crash)
    assert network.nodes[0] is not first
    ended = network.nodes[0].saved
    assert torch.equal(ended.general.values, undisturbed.general.values)
    assert torch.equal(ended.fitted.values, undisturbed.fitted.values)
    assert ended.facts.choice == undisturbed.facts.choice
    assert not network.cores[0].state.computing


def test_a_member_that_leaves_finishes_without_waiting_for_the_others():
    network, settled = small_network(4, rounds=4), []
    ledger, leaver = network.chain.ledger, network.nodes[3]

    def operate():
        if ledger.phase == Phase.ACKING and not leaver.saved.facts.leaving:
            leaver.handle(Ordered("leave"))
        if leaver.core.done:
            settled.append(ledger.settled)

    network.run(operate)
    assert settled[0] < 4 and leaver.saved.fitted is not None


def expelling(monkeypatch, after):
    """A network whose other members stop believing member 3 once that many rounds have settled."""
    experiment, judge = small_experiment(4, rounds=4), FingerprintScorer.judge
    task = experiment.task(made_up_accounts(4))
    chain = SimulatedLedger(replace(experiment.terms(task), benchmark_every=1))

    def disbelieve(scorer, turn, answers):
        return judge(scorer, turn, answers) | ({3: Opinion(0, SCALE)} if turn.ledger.settled == after else {})

    monkeypatch.setattr(FingerprintScorer, "judge", disbelieve)
    return Simulator(chain, [build_core(experiment, task, chain, m, Checkpoint()) for m in range(4)])


def test_a_member_expelled_before_any_round_keeps_its_standalone_model(monkeypatch):
    network = expelling(monkeypatch, after=0)
    network.run()
    kept = network.nodes[3].saved
    assert network.chain.ledger.members[3].status == Status.EXPELLED
    assert (kept.general, kept.fitted) == (None, None) and kept.best is kept.standalone
    assert kept.facts.latest_scores == kept.facts.standalone_scores


def test_a_member_expelled_later_fits_the_model_that_it_has_bought(monkeypatch):
    network = expelling(monkeypatch, after=1)
    network.run()
    kept = network.nodes[3].saved
    assert network.chain.ledger.members[3].status == Status.EXPELLED
    assert [record.round for record in kept.facts.records] == [1]
    assert kept.best is kept.fitted is not None


@pytest.mark.parametrize("after", [0, 1])
def test_a_reinstated_member_trades_again_and_is_fitted_afresh(monkeypatch, after):
    network, saves = expelling(monkeypatch, after), []
    ledger, node = network.chain.ledger, network.nodes[3]
    network.save = lambda member, checkpoint: saves.append(checkpoint) if member == 3 else None

    def reinstate():
        if node.core.done and ledger.members[3].status == Status.EXPELLED:
            assert (node.saved.fitted is not None) == bool(after)
            saves.clear()
            for member in (0, 1):
                network.submit(member, Vouch(ledger.members[3].address, reinstate=True))

    network.run(reinstate)
    *_, unfitted, last = saves
    assert ledger.members[3].reinstated and last.facts.records[-1].round == 4
    assert (unfitted.fitted, unfitted.facts.choice) == (None, "") and unfitted.best is unfitted.general
    assert last.best is last.fitted is not None
