from fairmesh.protocol.ledger.calls import Ack, Release
from tests.networks import small_network


def test_masked_words_are_dropped_only_once_all_have_acknowledged():
    network, held = small_network(4, rounds=1), {Ack: [], Release: []}
    submit = network.submit

    def watch(member, call):
        if type(call) in held:
            exchange = network.cores[member].state.exchange
            held[type(call)].append(exchange.slice_for((member + 1) % 4) is not None)
            for owner in exchange.roster:  # it relays sums with or without them
                assert exchange.collect(owner, b"".join(exchange.summed_for(member, owner)))
        submit(member, call)

    network.submit = watch
    network.run()
    assert held == {Ack: [True] * 4, Release: [False] * 4}
    assert [core.state.checkpoint.facts.records[0].fault for core in network.cores] == [None] * 4
