"""Time one member's encryption of one update, beside the bare ciphers, Flower's SecAgg+, CKKS and Paillier.

Flower's pins clash with fairmesh's, so the first run installs the rivals into a virtual environment in the
user's cache. The schemes take turns on one thread, and each row is the median of its CPU times.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from figures import publish, table
from machine import describe_machine
from platformdirs import user_cache_path

from fairmesh.crypto import graph
from fairmesh.crypto.fixed_point import declare
from fairmesh.crypto.identity import Identity
from fairmesh.crypto.layout import BANDS, Layout
from fairmesh.crypto.masks import Party, Secrets, SumSpec, mask, release, unmask
from fairmesh.crypto.onion import seal

RIVALS = ["flwr==1.42.0", "tenseal==0.3.18", "phe==1.5.0", "gmpy2==2.3.2"]
TENSORS = 62  # as many as ResNet-18, which has 11M parameters
BARE_BLOCK = 1 << 17
LARGE, SMALL, MEMBERS = 11_000_000, 200_000, 10
SCHEMES = {
    "bare_ciphers": "Bare ChaCha20 and AES-GCM",
    "fairmesh": "fairmesh, all three layers",
    "fairmesh_cold": "fairmesh, the same from cold",
    "fairmesh_unmask": "fairmesh, unmasking the sum",
    "flower": "Flower 1.42.0, SecAgg+",
    "flower_cold": "Flower, the same from cold",
    "ckks": "TenSEAL 0.3.18, CKKS",
    "paillier": "Packed Paillier",
}
RATIOS = {
    "flower_ratio": "`flower_ratio`: Flower over fairmesh",
    "bare_cipher_ratio": "`bare_cipher_ratio`: fairmesh over bare",
    "cold_bare_cipher_ratio": "`cold_bare_cipher_ratio`: the same from cold",
}

Sample = tuple[float, float]  # CPU seconds for the whole update, and bytes sent per parameter


class Round:
    """One member's view of a round in which everyone sells and buys every band."""

    def __init__(self, parameters: int, members: int) -> None:
        self.update = torch.randn(parameters, generator=torch.Generator().manual_seed(0)) / 100
        self.layout = Layout([len(part) for part in self.update.tensor_split(TENSORS)], seed=0)
        self.identities = [Identity.generate() for _ in range(members)]
        secrets = [Secrets.generate() for _ in range(members)]
        self.stored_secrets = secrets[0].to_bytes()  # reloaded for each run, so no key exchange is reused
        self.parties = tuple(Party(each.public_key, BANDS) for each in secrets)
        self.weights = [1 / members] * BANDS
        self.spec = self.declared()
        self.summed = np.zeros(BANDS * self.layout.band_length, np.uint32)
        for each in secrets:
            self.summed += mask(self.spec, each, self.update, self.weights)
        self.releases = [release(self.spec, each, self.parties) for each in secrets]

    def declared(self) -> SumSpec:
        levels = declare(self.layout.peaks(self.update))
        return SumSpec(b"round", self.layout, levels, self.parties, frozenset([BANDS]))

    def encrypt(self) -> int:
        """From the float tensor to a sealed slice for every member, drawn in chunks as a socket would."""
        words = mask(self.declared(), Secrets.from_bytes(self.stored_secrets), self.update, self.weights)
        slices = np.array_split(words, len(self.parties))
        return sum(
            len(chunk)
            for piece, recipient in zip(slices, self.identities, strict=True)
            for chunk in seal([piece.data], self.identities[0], recipient.rsa_public, b"slice")
        )

    def decrypt(self) -> int:
        unmask(self.spec, Secrets.from_bytes(self.stored_secrets), self.parties, self.releases, self.summed)
        return 0

    def bare_ciphers(self) -> int:
        """The same bytes of ChaCha20 and AES-GCM at their fastest: one key each, never leaving the cache."""
        size = 4 * self.layout.size
        streams = 1 + min(len(self.parties) - 1, graph.degree(len(self.parties)))
        source, target = memoryview(bytes(BARE_BLOCK)), memoryview(bytearray(BARE_BLOCK + 16))
        chacha = Cipher(ChaCha20(os.urandom(32), bytes(16)), None).encryptor()
        for left in range(streams * size, 0, -BARE_BLOCK):
            chacha.update_into(source[:left], target)
        aes = AESGCM(os.urandom(32))
        for left in range(size, 0, -BARE_BLOCK):
            aes.encrypt_into(left.to_bytes(12), source[:left], None, target[: left + 16])
        return size


def install_rivals() -> Path:
    home = user_cache_path("fairmesh") / "encryption-rivals"
    python, stamp = home / "bin" / "python", home / "installed.json"
    if not stamp.exists() or json.loads(stamp.read_text()) != RIVALS:
        print(f"Installing {', '.join(RIVALS)} into {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        if subprocess.run([python, "-m", "pip", "install", "--quiet", *RIVALS], stdout=sys.stderr).returncode:
            sys.exit("pip could not install the rivals")
        stamp.write_text(json.dumps(RIVALS))
    return python


def measure(parameters: int, members: int, repeats: int) -> dict[str, Sample]:
    script = Path(__file__).with_name("encryption_rivals.py")
    command = [str(word) for word in (install_rivals(), script, parameters, members, TENSORS)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "FLWR_TELEMETRY_ENABLED": "0"}
    ours = Round(parameters, members)

    def run_ours(job: Callable[[], int]) -> Sample:
        start = time.process_time()
        sent = job()
        return time.process_time() - start, sent / parameters

    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as rivals:

        def run_rival(scheme: str) -> Sample:
            print(scheme, file=rivals.stdin, flush=True)
            if not (answer := rivals.stdout and rivals.stdout.readline()):
                sys.exit(f"timing {scheme} failed")
            seconds, sent = json.loads(answer)
            return seconds, sent

        turns = [
            {
                "fairmesh_cold": run_ours(ours.encrypt),
                "fairmesh": run_ours(ours.encrypt),
                "bare_ciphers": run_ours(ours.bare_ciphers),
                "fairmesh_unmask": run_ours(ours.decrypt),
                "flower_cold": run_rival("flower"),
                **{scheme: run_rival(scheme) for scheme in ("flower", "ckks", "paillier")},
            }
            for _ in range(1 + repeats)
        ][1:]  # the first turn warms up
    return {name: (statistics.median(t[name][0] for t in turns), turns[0][name][1]) for name in turns[0]}


def summarise(parameters: int, members: int, repeats: int) -> dict[str, Any]:
    rows = measure(parameters, members, repeats)
    return {
        "parameters": parameters,
        "members": members,
        "flower_ratio": rows["flower"][0] / rows["fairmesh"][0],
        "bare_cipher_ratio": rows["fairmesh"][0] / rows["bare_ciphers"][0],
        "cold_bare_cipher_ratio": rows["fairmesh_cold"][0] / rows["bare_ciphers"][0],
        "schemes": {name: {"seconds": row[0], "bytes_per_parameter": row[1]} for name, row in rows.items()},
    }


def to_markdown(results: list[dict[str, Any]]) -> str:
    rows = [
        [
            title,
            *(f"{1000 * result['schemes'][name]['seconds']:,.1f}" for result in results),
            f"{sent:.1f}" if (sent := results[0]["schemes"][name]["bytes_per_parameter"]) else "",
        ]
        for name, title in SCHEMES.items()
    ]
    rows += [[title, *(f"{result[name]:.2f}" for result in results), ""] for name, title in RATIOS.items()]
    sizes = [f"{result['parameters']:,} parameters, ms" for result in results]
    return f"{table(['Scheme', *sizes, 'Bytes a value'], rows)}\n\n{describe_machine()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=LARGE)
    parser.add_argument("--members", type=int, default=MEMBERS)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.parameters < TENSORS or options.members < 3 or options.repeats < 1:
        parser.error(f"needs at least {TENSORS} parameters, 3 members and 1 repeat")
    torch.set_num_threads(1)
    results = [summarise(options.parameters, options.members, options.repeats)]
    if (options.parameters, options.members) == (LARGE, MEMBERS):
        results.append(summarise(SMALL, MEMBERS, options.repeats))
        publish("encryption.md", "speed", to_markdown(results))
    print(json.dumps(results[0], indent=2) if options.json else to_markdown(results))


if __name__ == "__main__":
    main()
