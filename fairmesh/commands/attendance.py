"""A member's node in the foreground, as `join` runs it."""

import asyncio
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import torch
import uvloop

from fairmesh.commands.output import print_wrapped, say
from fairmesh.commands.results import Progress
from fairmesh.errors import FairmeshError
from fairmesh.explorer.rows import tell_in_rows
from fairmesh.node.dashboard import invitation
from fairmesh.node.logs import start_logging
from fairmesh.node.service import Node, NodeSpec, running
from fairmesh.protocol.ledger.state import Status


def attend(spec: NodeSpec, operator_port: int, *, keep: bool) -> None:
    torch.set_num_threads(spec.choices.threads)
    start_logging(spec.home.log, spec.site.name, echo=say)
    import_module("fairmesh.crypto.loops")  # it may have to be compiled, which a round should not wait for

    async def until_stopped() -> None:
        work = asyncio.create_task(_attend(replace(spec, operator_port=operator_port), keep))
        # Not an exception, which the server would swallow if it came in the middle of a request.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
        await work

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        uvloop.run(until_stopped())


async def _attend(spec: NodeSpec, keep: bool) -> None:
    async with running(spec) as node:
        print(f"{spec.site.name} serves its peers at {spec.listener.url}")
        print(f"Your dashboard: {invitation(spec.home, sys.stdout)}", flush=True)
        try:
            await _show_progress(node)
        finally:
            folder = await asyncio.to_thread(node.export)
        state = node.runner.core.state
        facts, me = state.checkpoint.facts, state.ledger.ids.get(state.profile.address)
        for line in () if me is None else tell_in_rows(state.ledger, me, own=True):
            print_wrapped(line)
        latest = facts.latest_scores
        for name, alone in facts.standalone_scores.items():
            print(f"{name} on your hold-out: {latest.get(name, alone):.4f} (standalone {alone:.4f})")
        print(f"Your model is in {folder}")
        print(
            f"Beside it are {spec.home.general.name}/, as bought, and {spec.home.standalone.name}/",
            flush=True,
        )
        if keep:
            await asyncio.Event().wait()
        if me is not None and state.entry.status in (Status.EXPELLED, Status.DISMISSED):
            raise FairmeshError(f"{spec.site.name} was {state.entry.status.name.lower()}")


async def _show_progress(node: Node) -> None:
    with Progress() as progress:
        while not node.runner.core.done:
            progress.update(node.runner.client.ledger)
            await node.runner.changed()
        progress.update(node.runner.client.ledger)
