from functools import partial
from types import SimpleNamespace

import numpy as np

from fairmesh.crypto import transfer


def test_a_slice_waits_for_its_own_pieces_and_not_for_later_ones(monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_WORDS", 4)
    host = np.zeros(10, np.uint32)
    arrivals = [SimpleNamespace(synchronize=partial(host[at : at + 4].fill, 7)) for at in (0, 4, 8)]
    words = transfer.Transfer(host, arrivals)
    assert words.read(3, 5).tolist() == [7, 7]
    assert host[8:].tolist() == [0, 0]
    assert words.read().tolist() == [7] * 10
