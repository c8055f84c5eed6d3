"""One running node: its ledger client, its runner and its servers."""

import asyncio
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp

from fairmesh.chain.client import LedgerClient
from fairmesh.chain.rpc import Rpc
from fairmesh.crypto.identity import Identity
from fairmesh.errors import FairmeshError
from fairmesh.explorer.chronicle import Chronicle
from fairmesh.files import read_versioned, write_json
from fairmesh.learning.schema import DataSettings
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.turn import Site
from fairmesh.node.api import build_app
from fairmesh.node.api.operator import operator_routes
from fairmesh.node.api.peer import peer_app
from fairmesh.node.assembly import terms_of
from fairmesh.node.exporting import export_models
from fairmesh.node.logs import log_ledger
from fairmesh.node.net.endpoints import Listener, listen
from fairmesh.node.net.server import serve
from fairmesh.node.runner import Runner
from fairmesh.node.storage.home import Home
from fairmesh.node.storage.manifest import owner_of
from fairmesh.node.storage.paging import Pager
from fairmesh.node.storage.store import Store
from fairmesh.protocol.core.choices import Choices
from fairmesh.protocol.core.member import Core
from fairmesh.protocol.core.state import Profile, State
from fairmesh.task import Task, write_task


@dataclass(frozen=True)
class NodeSpec:
    home: Home
    identity: Identity
    task: Task
    site: Site
    mechanism: Mechanism[Any]
    choices: Choices
    data: DataSettings  # how this member's own files are read
    listener: Listener
    operator_port: int = 0  # used only when peers are served off loopback
    core: Callable[[State], Core] = Core
    announce: Callable[[str], None] = lambda text: None


class Node:
    """`url` and `token` are the operator's way in."""

    def __init__(self, spec: NodeSpec, runner: Runner, url: str) -> None:
        self.runner = runner
        self.url = url
        access = spec.home.access
        self.token: str = read_versioned(access)["token"] if access.exists() else secrets.token_urlsafe(32)
        self._spec = spec
        self._exporting = threading.Lock()
        write_json(access, {"url": url, "token": self.token}, private=True)

    def export(self) -> Path | None:
        """Write the model folders. Gives the one to use, once there is a model."""
        spec = self._spec
        with self._exporting:
            saved = self.runner.saved
            export_models(spec.home, spec.site.learner, saved, spec.task.model, spec.data)
        return spec.home.model if saved.best else None

    async def finished(self) -> None:
        """Wait until the model is final, and export it."""
        while not self.runner.core.done:
            await self.runner.changed()
        await asyncio.to_thread(self.export)


@asynccontextmanager
async def running(spec: NodeSpec) -> AsyncIterator[Node]:
    """The node works while the block runs. If it fails, the block ends with its error."""
    identity, listener = spec.identity, spec.listener
    location = spec.task.location
    async with Rpc(location.rpc) as rpc:
        chronicle = Chronicle()
        client: LedgerClient = await LedgerClient.open(
            rpc, location.contract, lambda entry: chronicle.record(client.ledger, entry)
        )
        if client.ledger.terms != terms_of(spec.task, spec.site.learner):
            raise FairmeshError(f"the contract {location.contract} pins another task; was the file edited?")
        await client.sync()
        store = Store(spec.home.state, owner_of(client.ledger, identity.address), Pager())
        profile = Profile(identity.address, identity.rsa_public, listener.url, listener.certificate)
        state = State(profile, spec.choices, spec.site, spec.mechanism, client.ledger, store.load())
        write_task(spec.home.task, spec.task)
        runner = Runner(spec.core(state), identity, client, store, spec.announce)
        # The operator's routes never leave loopback.
        local = listen(f"127.0.0.1:{spec.operator_port}") if listener.tls else listener
        node = Node(spec, runner, local.url)
        operator = partial(operator_routes, runner, chronicle, node.token, node.export)
        served: list[tuple[Listener, ASGIApp]] = (
            [(listener, peer_app(runner)), (local, build_app(operator()))]
            if listener.tls
            else [(local, peer_app(runner, operator))]
        )
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(serve(where, app)) for where, app in served]
                tasks += [group.create_task(runner.run()), group.create_task(log_ledger(runner, chronicle))]
                yield node
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
