"""How much each seller counts for in a sum."""

from collections.abc import Mapping

from fairmesh.protocol.ledger.state import MIN_ROSTER


def capped_weights(sizes: Mapping[int, float]) -> dict[int, float]:
    """In proportion to size, up to twice the third-largest: else a sum would be one member's update."""
    cap = 2 * sorted(sizes.values())[-MIN_ROSTER]
    total = sum(min(size, cap) for size in sizes.values())
    return {member: min(size, cap) / total for member, size in sizes.items()}
