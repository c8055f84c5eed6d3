from fairmesh.protocol.core.messages import Submit
from fairmesh.protocol.ledger.calls import Ack
from tests.networks import small_network


def test_a_member_that_has_acknowledged_still_relays_sums_without_its_masked_words():
    network, checked = small_network(4, rounds=1, split="pow"), []
    carry_out = network.carry_out

    def watch(member, action):
        if isinstance(action, Submit) and isinstance(action.call, Ack):
            exchange = network.cores[member].state.exchange
            exchange.forget_masked()
            assert exchange.slice_for((member + 1) % 4) is None
            for owner in exchange.roster:
                relayed = b"".join(exchange.summed_for(member, owner))
                assert exchange.collect(owner, relayed)  # it has the hash that its owner posted
            checked.append(member)
        carry_out(member, action)

    network.carry_out = watch
    network.run()
    assert sorted(checked) == [0, 1, 2, 3]
    assert [core.state.checkpoint.facts.records[0].fault for core in network.cores] == [None] * 4
