import pytest

from fairmesh.errors import FairmeshError
from fairmesh.protocol.core.messages import Tick, Topic
from tests.networks import small_network


def test_after_a_failed_save_a_member_neither_acts_nor_serves():
    network = small_network(3, rounds=1)
    node, ledger = network.nodes[0], network.chain.ledger

    def save(member, checkpoint):
        if member == 0 and checkpoint.facts.masked:
            raise FairmeshError("the disk is full")

    network.save = save
    with pytest.raises(FairmeshError, match="the disk is full"):
        network.run()
    topic = Topic("slice", ledger.sealed.step, 0)
    assert node.core.serve(1, topic) is not None and node.answer(1, topic) is None
    node.handle(Tick(1e6))
    assert not (node.saved.facts.masked or node.fetches or node.inbox)
