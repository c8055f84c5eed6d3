"""Each market's figures, and their order in the terms' `prices`. The pairwise market has none."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import BANDS, Market

MAX_TIERS = 32


class BandPrices(NamedTuple):
    price: int  # credits a band
    opening_rounds: int  # that an opening balance pays for
    equals: int  # members whose reputations all lie this close get every band
    least: int  # bands
    steep: int  # bands that a small gap in reputation already costs
    steep_gap: int  # that costs half of those
    gradual_gap: int  # that costs half of the rest
    reach: int  # of the top reputation, in basis points: a gap this wide buys the least
    wide_model: int  # parameters; a smaller model's bands hold less, so a gap costs fewer of them
    most_relief: int  # but at most this many times fewer
    vesting: int  # bands at full attendance; above 64, so that a few absences cost nothing


class OpenPrices(NamedTuple):
    endowment: int = 0  # each member's opening balance


class MatchPrices(NamedTuple):
    """All in basis points."""

    vesting: int  # of its rows, what full attendance earns a member; the excess forgives absences
    floors: tuple[int, ...]  # for each tier, the least share of the top member's rows; the last is 0
    matched: tuple[int, ...]  # for each tier, the share of its largest member's rows that those above add

    def pack(self) -> tuple[int, ...]:
        return self.vesting, *self.floors, *self.matched

    @classmethod
    def unpack(cls, prices: tuple[int, ...]) -> Self:
        tiers = len(prices) // 2
        return cls(prices[0], prices[1 : 1 + tiers], prices[1 + tiers :])


def are_sound(market: Market, prices: Sequence[int]) -> bool:
    """Whether every state of a ledger can be priced: no divisor is zero, and each member has a share."""
    match market:
        case Market.BANDS:
            return len(prices) == len(BandPrices._fields) and _bands_are_sound(BandPrices(*prices))
        case Market.MATCH:
            return len(prices) % 2 == 1 and _match_is_sound(MatchPrices.unpack(tuple(prices)))
        case Market.OPEN:
            return len(prices) <= len(OpenPrices._fields)
        case Market.PAIRWISE:
            return not prices


def _bands_are_sound(prices: BandPrices) -> bool:
    divisors = prices.price, prices.steep_gap, prices.gradual_gap, prices.wide_model, prices.most_relief
    return min(*divisors, prices.vesting) > 0 and 0 < prices.least <= BANDS and prices.steep < BANDS


def _match_is_sound(prices: MatchPrices) -> bool:
    floors = [SCALE, *prices.floors]
    falling = floors == sorted(floors, reverse=True) and floors[-1] == 0
    return falling and len(prices.floors) <= MAX_TIERS and prices.vesting > 0
