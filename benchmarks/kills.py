"""SIGKILL, at random moments, for nodes, the chain and the launcher of ten-member runs."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from figures import table
from swarm import PATIENCE, Quiet, Swarm, require, require_audit, setbacks, swarm, witnessed

from fairmesh.errors import FairmeshError
from fairmesh.lab.history import replay_folder
from fairmesh.lab.launcher import PeerProcess
from fairmesh.protocol.ledger.state import Ledger, Phase, majority

MEMBERS, KILLS, ROUNDS = 10, 100, 36
CHAIN = -1


class Reaper:
    """Kills processes, and starts each again when its time is up."""

    def __init__(self, run: Swarm, chance: random.Random) -> None:
        self.victims: Counter[str] = Counter()
        self.down: dict[int, float] = {}
        self._run, self._chance = run, chance

    def kill(self) -> None:
        chance, standing = self._chance, [m for m in range(MEMBERS) if m not in self.down]
        if CHAIN not in self.down and (chance.random() < 0.15 or not standing):
            victim = CHAIN
            os.kill(self._run.chain.pid, signal.SIGKILL)
        else:
            victim = chance.choice(standing)
            self._run.launch.peers[victim].stop()
        self.victims["the chain" if victim == CHAIN else "a node"] += 1
        self.down[victim] = time.monotonic() + (2 * PATIENCE if chance.random() < 0.1 else chance.random())

    def revive(self) -> None:
        peers = self._run.launch.peers
        for member, peer in enumerate(peers):
            if member not in self.down:
                with suppress(FairmeshError):
                    peer.listen(Quiet())
                if peer.failure:  # as a service manager would, start it again
                    require("can't reach the chain" in peer.failure, peer.failure)
                    peer.stop()
                    self.down[member] = time.monotonic() + 1
        for victim in [victim for victim, until in self.down.items() if until < time.monotonic()]:
            if victim == CHAIN:
                self._run.chain.__exit__()
                self._run.chain.__enter__()
            elif CHAIN in self.down:
                continue
            else:
                peers[victim] = PeerProcess(peers[victim].spec, self._run.nursery)
                peers[victim].begin()
            del self.down[victim]


async def _reap(run: Swarm, reaper: Reaper, chance: random.Random) -> Ledger:
    async with witnessed(run.folder.task) as witness:
        # Even the smallest rosters make this many calls, so every kill comes before the end.
        for call in sorted(chance.sample(range(4 * majority(MEMBERS) * ROUNDS), KILLS)):
            await witness.until(lambda call=call: reaper.revive() or witness.calls >= call)
            await witness.until(lambda: reaper.revive() or len(reaper.down) <= MEMBERS)
            require(witness.ledger.phase != Phase.FINISHED, "the run ended before the last kill")
            await asyncio.sleep(chance.random() / 10)
            reaper.kill()
        await witness.until(
            lambda: reaper.revive() or (not reaper.down and witness.ledger.phase == Phase.FINISHED)
        )
        return witness.ledger


def random_kills() -> list[str]:
    chance = random.Random(0)
    with swarm(MEMBERS, ROUNDS) as run:
        reaper = Reaper(run, chance)
        seen = asyncio.run(_reap(run, reaper, chance))
        report = run.launch.train(Quiet(), with_baselines=False)
        require(replay_folder(run.folder.path).transcript == seen.transcript, "the chain lost a call")
        require(all(peer.trusted for peer in report.peers), "a member was removed")
        require_audit(run.folder.path)
    victims = " and ".join(f"{count} of {victim}" for victim, count in reaper.victims.most_common())
    return [
        f"{KILLS} kills: {victims}",
        setbacks(seen),
        "No round lost, all ten still trusted, `audit` passes",
    ]


async def _lose_four(run: Swarm) -> int:
    async with witnessed(run.folder.task) as witness:
        await witness.until(lambda: witness.ledger.settled >= 2 and witness.ledger.sealed)
        for peer in run.launch.peers[:4]:
            peer.process.kill()
        return witness.ledger.settled


def four_lost() -> list[str]:
    with swarm(MEMBERS, 10) as run:
        before = asyncio.run(_lose_four(run))
        run.launch.train(Quiet(), with_baselines=False)
        ledger = replay_folder(run.folder.path)
        require(list(ledger.history[-1].trades) == list(range(4, MEMBERS)), "the rest didn't go on")
        require_audit(run.folder.path)
    fault = f"4 of 10 lost for good after round {before}, the convener among them"
    return [fault, setbacks(ledger), "The other six finish, `audit` passes"]


def whole_launch() -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        out, options = Path(scratch, "run"), f"--peers {MEMBERS} --rounds 12 --split iid"
        command = [sys.executable, "-m", "fairmesh", "launch", *options.split(), "--out", out]
        for number in (3, 7):
            with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as launch:
                next(line for line in launch.stdout if line.startswith(f"{number}/12 rounds"))
                for process in [*launch.children(recursive=True), launch]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        subprocess.run(command, check=True, capture_output=True)
        require_audit(out)
        ledger = replay_folder(out)
    return [
        "Every process of a `launch` killed, twice",
        setbacks(ledger),
        "The same command finishes, `audit` passes",
    ]


def measure() -> str:
    rows = [random_kills(), four_lost()]
    return table(["Fault", "Rounds", "Result"], [*rows, whole_launch()])
