"""The RSA keys of a new launch, made on another core while torch is imported."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

from fairmesh.crypto.identity import new_rsa_key
from fairmesh.lab.processes import helper

_MOST = 10  # about as many as that import gives time for


@contextmanager
def keys_ahead(count: int) -> Iterator[Iterator[bytes]]:
    """Use it before any thread has started. It may give fewer than `count`."""
    count = min(count, _MOST)
    with helper(partial(_make, count), "fork") as pipe:
        yield _receive(count, pipe)


def _make(count: int, pipe: Connection) -> None:
    for _ in range(count):
        pipe.send_bytes(new_rsa_key())


def _receive(count: int, pipe: Connection) -> Iterator[bytes]:
    with suppress(EOFError):
        for _ in range(count):
            yield pipe.recv_bytes()
