"""Everything that a member checks before its node takes part in a task."""

from fairmesh.crypto.identity import Identity
from fairmesh.errors import FairmeshError
from fairmesh.learning.recipe import read
from fairmesh.learning.schema import DataSettings
from fairmesh.mechanisms.catalog import build_mechanism
from fairmesh.node import assembly
from fairmesh.node.net.endpoints import Listener
from fairmesh.node.service import NodeSpec
from fairmesh.node.storage.home import Home
from fairmesh.protocol.core.choices import Choices
from fairmesh.protocol.ledger.twin.membership import NAME
from fairmesh.task import Task, read_task, require_protocol


def prepare_node(
    home: Home,
    identity: Identity,
    name: str,
    task: Task,
    source: str,
    data: DataSettings,
    probes: str | None,
    choices: Choices,
    listener: Listener,
) -> tuple[NodeSpec, list[str]]:
    require_protocol(task.protocol, "the task", "convene anew")
    if not NAME.fullmatch(name):
        raise FairmeshError(
            f"{name!r} can't be a member's name: give a --name of up to 32 letters, digits, . _ and -"
        )
    if home.state.exists() and home.task.exists() and read_task(home.task).digest != task.digest:
        raise FairmeshError(
            f"{home.path} holds another task; copy identity.json into a new folder for this one"
        )
    mechanism = build_mechanism(task.mechanism)
    if mechanism.sees.exceeds(choices.allow):
        raise FairmeshError(
            f"the mechanism {task.mechanism.name} reveals {mechanism.sees.reveals}; "
            f"if you accept that, join with --allow {mechanism.sees}"
        )
    learner = assembly.build_learner(task, task.data_schema, choices)
    loaded = read(source, task.data_schema, data, learner.recipe)
    public, remarks = assembly.read_public_probes(probes, learner, task) if probes else (None, [])
    site = assembly.build_site(
        task, learner, name, *assembly.split_own(loaded.train, loaded.test, name, task.seed), public
    )
    return NodeSpec(home, identity, task, site, mechanism, choices, data, listener), loaded.notes + remarks
