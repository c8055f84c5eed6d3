"""Opening the sums that a member bought, with the keys that their sellers posted."""

from dataclasses import dataclass

from torch import Tensor

from fairmesh.crypto.errors import BadRelease, BrokenSum
from fairmesh.crypto.masks import Secrets, release_size, unmask
from fairmesh.learning.network import pick_device
from fairmesh.protocol.core.exchange import Exchange
from fairmesh.protocol.ledger.state import Ledger


@dataclass(frozen=True)
class Unopened(Exception):
    cause: str
    culprit: int | None = None


def open_sums(
    ledger: Ledger, exchange: Exchange, secrets: Secrets, purchase: bytes, device: str
) -> dict[int, Tensor]:
    """The exchange keeps the result, since a review and the settlement both need it."""
    if exchange.opened is not None:
        return exchange.opened
    opened = {}
    for index, summed in exchange.split_purchase(purchase):
        sellers = sorted(exchange.sums[index].sellers)
        releases = [release_for(exchange, seller, index) for seller in sellers]
        try:
            spec, buyers = exchange.spec(index), exchange.buyers(index)
            opened[index] = unmask(spec, secrets, buyers, releases, summed, pick_device(device)).cpu()
        except BadRelease as error:
            culprit = sellers[error.seller]
            raise Unopened(f"{ledger.members[culprit].label} released a wrong key", culprit) from error
        except BrokenSum as error:
            raise Unopened("the sum is out of range, so some member's slice was corrupt") from error
    exchange.opened = opened
    return opened


def release_for(exchange: Exchange, seller: int, index: int) -> bytes:
    """A seller posts its keys to all its sums end to end."""
    sizes = {sold: release_size(len(exchange.sums[sold].buyers)) for sold in exchange.sold_by(seller)}
    start = sum(size for sold, size in sizes.items() if sold < index)
    return exchange.round.releases[seller][start : start + sizes[index]]
