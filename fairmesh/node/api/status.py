"""A node's own state of affairs."""

from functools import lru_cache

from pydantic import BaseModel, Field

from fairmesh.explorer.views import MemberView, PhaseView, view_member, view_phase
from fairmesh.learning.learner import Learner
from fairmesh.node.runner import Runner

_epsilon_spent = lru_cache(1)(Learner.epsilon_spent)  # too slow to work out for every poll


class Privacy(BaseModel):
    """Epsilon spent so far, and the most that this member allows."""

    probes: float = Field(examples=[4.0])
    probes_budget: float | None = Field(description="Null if the probes are public", examples=[4.0])
    training: float | None = Field(description="Null without private training", examples=[2.3])
    training_budget: float | None = Field(examples=[8.0])
    revealed: str = Field(
        description="What a round shows to others", examples=["one weighted sum over at least three members"]
    )


class NodeStatus(PhaseView):
    name: str = Field(examples=["north"])
    address: str
    member: MemberView | None = Field(description="Null until a majority has admitted this account")
    paused: bool
    leaving: bool
    activity: str = Field(description="The slow work under way", examples=["training"])
    notice: str = Field(description="The last thing that the node had to say")
    problems: dict[str, str] = Field(examples=[{"fetching from south": "no answer"}])
    metric: str = Field(examples=["accuracy"])
    standalone: dict[str, float] = Field(description="On its own hold-out", examples=[{"accuracy": 0.84}])
    latest: dict[str, float] = Field(description="On its own hold-out", examples=[{"accuracy": 0.91}])
    bands: int = Field(description="Bought in its last round, of 64", examples=[64])
    privacy: Privacy
    bytes_sent: int = Field(description="To peers, since the node started")
    transcript: str = Field(description="A hash that changes with every call that the ledger accepts")


def describe(runner: Runner) -> NodeStatus:
    state = runner.core.state
    facts, learner = state.checkpoint.facts, state.site.learner
    spent = _epsilon_spent(learner, len(state.site.samples), facts.trainings) if learner.privacy else None
    return NodeStatus(
        **view_phase(state.ledger).model_dump(),
        name=state.site.name,
        address=state.profile.address,
        member=view_member(state.entry) if state.profile.address in state.ledger.ids else None,
        paused=facts.paused,
        leaving=facts.leaving,
        activity=runner.activity,
        notice=state.notice,
        problems=runner.problems,
        metric=learner.metric,
        standalone=facts.standalone_scores,
        latest=facts.latest_scores,
        bands=facts.records[-1].bands if facts.records else 0,
        privacy=Privacy(
            probes=facts.probe_epsilon,
            probes_budget=None if state.site.probes else state.choices.epsilon,
            training=spent,
            training_budget=state.choices.train_epsilon,
            revealed=state.mechanism.sees.reveals,
        ),
        bytes_sent=runner.bytes_sent,
        transcript=state.ledger.transcript.hex(),
    )
