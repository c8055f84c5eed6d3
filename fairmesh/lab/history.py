"""Finds the ledger behind a folder or a URL, and replays it."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from fairmesh.chain.client import LedgerClient
from fairmesh.chain.local import LocalChain
from fairmesh.chain.replay import Entry
from fairmesh.chain.rpc import Rpc
from fairmesh.errors import FairmeshError
from fairmesh.lab.folder import RunFolder
from fairmesh.lab.simulated_ledger import SimulatedLedger
from fairmesh.protocol.ledger.state import Ledger, Phase
from fairmesh.task import read_task

Observer = Callable[[Ledger, Entry], None]
Follower = Callable[[Ledger], None]

_POLL_SECONDS = 20.0
_LOOK_SECONDS = 0.5


def replay_folder(
    path: Path, observe: Observer = lambda ledger, entry: None, follow: Follower | None = None
) -> Ledger:
    """`path` is a run's folder or a node's.

    With `follow`, go on until the task is finished, and call it each time the replay has caught up.
    """
    folder = RunFolder(path)
    if not folder.task.is_file():
        raise FairmeshError(
            f"{path} is not the folder of a run or of a node that has joined: it has no task.toml"
        )
    task, facts = read_task(folder.task), folder.read_facts() if folder.facts.exists() else None
    if facts and facts.mode == "simulate":
        ledger = _replay_simulation(folder.simulated_ledger, observe, follow)
    elif task.ledger is None:
        raise FairmeshError(f"{folder.task} names no ledger: the run stopped before it began")
    elif facts and not facts.external_chain and (follow is None or folder.report.exists()):
        with LocalChain(folder.chain, read_only=True) as chain:
            ledger = replay_chain(chain.url, task.ledger.contract, observe, follow)
    else:
        ledger = replay_chain(task.ledger.rpc, task.ledger.contract, observe, follow)
    if ledger.terms.task_hash != task.digest:
        raise FairmeshError(f"{folder.task} is not the task that the ledger pins")
    return ledger


def replay_chain(
    url: str, contract: str, observe: Observer = lambda ledger, entry: None, follow: Follower | None = None
) -> Ledger:
    async def replay() -> Ledger:
        async with Rpc(url) as rpc:
            client: LedgerClient = await LedgerClient.open(
                rpc, contract, lambda entry: observe(client.ledger, entry)
            )
            await client.sync()
            while follow:
                follow(client.ledger)
                if client.ledger.phase == Phase.FINISHED:
                    break
                await client.sync(_POLL_SECONDS)
            return client.ledger

    return asyncio.run(replay())


def _replay_simulation(journal: Path, observe: Observer, follow: Follower | None) -> Ledger:
    seen = 0

    def observe_once(chain: SimulatedLedger, entry: Entry) -> None:
        nonlocal seen
        if entry.block > seen:
            seen = entry.block
            observe(chain.ledger, entry)

    while True:
        size = journal.stat().st_size
        ledger = SimulatedLedger.replay(journal, observe_once).ledger
        if follow:
            follow(ledger)
        if not follow or ledger.phase == Phase.FINISHED:
            return ledger
        time.sleep(_LOOK_SECONDS)
        while journal.stat().st_size == size:
            time.sleep(_LOOK_SECONDS)
