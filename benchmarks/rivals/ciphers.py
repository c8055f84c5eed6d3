"""Times other projects' encryption of one update. Run by encryption.py, in an environment of its own.

Reads one scheme's name a line, runs it once, and answers with a line of JSON.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from functools import cache

import numpy as np
import tenseal
from flwr.client.mod.secure_aggregation.secaggplus_mod import (
    SecAggPlusState,
    _collect_masked_vectors,
    _setup,
    _share_keys,
)
from flwr.common import ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import Key
from phe import paillier

Job = tuple[Callable[[], int], int]  # encrypts and returns the bytes to send; how many values it covers

PARAMETERS, MEMBERS, TENSORS = map(int, sys.argv[1:])
UPDATE = np.random.default_rng(0).normal(0, 0.01, PARAMETERS).astype(np.float32)


def flower() -> Job:
    """A client's masking stage in SecAgg+, with Flower's default ranges. Earlier stages are not timed."""
    settings = {
        Key.SAMPLE_NUMBER: MEMBERS,
        Key.SHARE_NUMBER: MEMBERS,
        Key.THRESHOLD: MEMBERS // 2 + 1,
        Key.CLIPPING_RANGE: 8.0,
        Key.TARGET_RANGE: 1 << 22,
        Key.MOD_RANGE: 1 << 32,
        Key.MAX_WEIGHT: 1000.0,
    }
    me, *others = clients = [SecAggPlusState(nid=nid) for nid in range(MEMBERS)]
    keys = {str(client.nid): list(_setup(client, settings).values()) for client in clients}
    _, *shares = [_share_keys(client, keys) for client in clients]
    inbox = {
        Key.SOURCE_LIST: [other.nid for other in others],
        Key.CIPHERTEXT_LIST: [s[Key.CIPHERTEXT_LIST][s[Key.DESTINATION_LIST].index(me.nid)] for s in shares],
    }
    parameters = ndarrays_to_parameters(np.array_split(UPDATE, TENSORS))

    def encrypt() -> int:
        return sum(map(len, _collect_masked_vectors(me, inbox, 100, parameters)[Key.MASKED_PARAMETERS]))

    return encrypt, PARAMETERS


def ckks() -> Job:
    """Degree 8192, and the shortest modulus chain that adds at a scale of 2^40."""
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 60], n_threads=1)
    context.global_scale = 2.0**40
    sample = UPDATE[: 64 * 4096]
    vectors = [sample[start : start + 4096] for start in range(0, len(sample), 4096)]
    return lambda: sum(len(tenseal.ckks_vector(context, v).serialize()) for v in vectors), len(sample)


def packed_paillier() -> Job:
    """A 2048-bit key, with 63 words of 32 bits in each plaintext, on GMP."""
    key, _ = paillier.generate_paillier_keypair(n_length=2048)
    sample = UPDATE[: 32 * 63]

    def encrypt() -> int:
        words = np.rint((sample + 1) * 2**26).astype("<u4")
        packs = (int.from_bytes(words[at : at + 63].tobytes(), "little") for at in range(0, len(words), 63))
        return sum(len(key.raw_encrypt(pack).to_bytes(512)) for pack in packs)

    return encrypt, len(sample)


@cache
def prepare(scheme: str) -> Job:
    return {"flower": flower, "ckks": ckks, "paillier": packed_paillier}[scheme]()


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for line in sys.stdin:
        encrypt, values = prepare(line.strip())
        start = time.process_time()
        sent = encrypt()
        seconds = time.process_time() - start
        print(json.dumps([seconds * PARAMETERS / values, sent / values]), flush=True)
