"""What each member buys, pays and earns."""

from fairmesh.protocol.ledger.opinions import SCALE, Topic, opinion_of
from fairmesh.protocol.ledger.state import BANDS, MIN_ROSTER, Ledger, Market, Trade
from fairmesh.protocol.ledger.twin import wages

BAND_PRICE = 100
LOWEST_SHARE = 1  # bands
_OPENING_ROUNDS = 4  # that an opening balance pays for
_EQUALS = 200  # members whose reputations all lie this close get every band
_UNLABELLED_EQUALS = 300  # reputations are rougher without labels
_STEEP, _STEEP_GAP = 50, 33  # bands that a small gap already costs, and the gap that costs half of them
_GRADUAL, _GRADUAL_GAP = BANDS - LOWEST_SHARE - _STEEP, 800  # the same for the rest
_REACH = 9_200  # of the top reputation, in basis points: a gap this wide buys only the lowest share
_WIDE_MODEL = 100_000  # parameters; a smaller model's bands hold less, so a gap costs fewer of them
_MOST_RELIEF = 16
_VESTING = 80  # bands at full attendance; above 64, so that a few absences cost nothing


def share(ledger: Ledger, member: int) -> int:
    """The bands that a reputation is worth. The curve is steep, since a few bands make a good model."""
    entry, labelled = ledger.members[member], ledger.terms.labelled
    # One band can make a model worse, and only labelled probes would show it.
    least = LOWEST_SHARE if labelled else LOWEST_SHARE + 1
    if entry.reinstated:
        return least
    ranked = [ledger.members[m].reputation for m in ledger.trusted if not ledger.members[m].reinstated]
    forgiven = (_EQUALS if labelled else _UNLABELLED_EQUALS) ** 2 // max(1, max(ranked) - min(ranked))
    gap, reach = max(0, max(ranked) - entry.reputation - forgiven), max(1, max(ranked) * _REACH // SCALE)
    size = min(_WIDE_MODEL, max(_WIDE_MODEL // _MOST_RELIEF, ledger.terms.parameters))
    felt = gap * size // _WIDE_MODEL
    steep = SCALE * _STEEP * _STEEP_GAP // (_STEEP_GAP + felt)
    gradual = SCALE * _GRADUAL * _GRADUAL_GAP // (_GRADUAL_GAP + felt)
    extra = ((steep + gradual) * max(0, reach - gap) // reach + SCALE // 2) // SCALE
    return max(least, LOWEST_SHARE + extra)


def vested(ledger: Ledger, member: int) -> int:
    """Entitlement grows with attendance, so joining for the last round doesn't buy the model."""
    return -(-_VESTING * (ledger.members[member].attended + 1) // (ledger.settled + 1))


def endowment(ledger: Ledger, member: int) -> int:
    if ledger.terms.market == Market.BANDS:
        return _OPENING_ROUNDS * share(ledger, member) * BAND_PRICE
    if ledger.terms.market == Market.PAIRWISE:
        return ledger.members[member].sharing * ledger.terms.parameters * (len(ledger.trusted) - 1) // SCALE
    return 0


def quote(ledger: Ledger, roster: list[int]) -> dict[int, Trade]:
    if ledger.terms.market == Market.PAIRWISE:
        return _quote_pairwise(ledger, roster)
    shared = {member: ledger.members[member].shared_bands for member in roster}
    traded = sorted(shared.values())[-MIN_ROSTER]  # a band needs three contributors
    if ledger.terms.market == Market.OPEN:
        return {
            m: Trade(shared[m], min(shared[m], traded), wage)
            for m, wage in wages.quote(ledger, roster).items()
        }
    worth = {m: min(share(ledger, m), shared[m], traded, vested(ledger, m)) for m in roster}
    bought = {m: min(worth[m], ledger.members[m].credits // BAND_PRICE) for m in roster}
    pot = BAND_PRICE * sum(bought.values()) + ledger.pool
    total = sum(worth.values())
    return {m: Trade(shared[m], bought[m], pot * worth[m] // total, BAND_PRICE * bought[m]) for m in roster}


def _quote_pairwise(ledger: Ledger, roster: list[int]) -> dict[int, Trade]:
    """FPPDL: a buyer spreads its points by its own opinions, up to each seller's sharing level."""
    quotas = {}
    for buyer in roster:
        entry = ledger.members[buyer]
        beliefs = {m: opinion_of(entry.opinions[Topic.QUALITY], m).belief for m in roster if m != buyer}
        total = max(1, sum(beliefs.values()))
        quotas[buyer] = {
            m: min(
                belief * entry.credits // total, ledger.members[m].sharing * ledger.terms.parameters // SCALE
            )
            for m, belief in beliefs.items()
        }
    earned = {seller: sum(row.get(seller, 0) for row in quotas.values()) for seller in roster}
    return {m: Trade(BANDS, BANDS, earned[m], sum(quotas[m].values()), quotas[m]) for m in roster}
