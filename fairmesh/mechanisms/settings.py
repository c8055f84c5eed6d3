"""The task file's [mechanism] section, and what a mechanism may see."""

from enum import StrEnum
from typing import Any

from pydantic import Field

from fairmesh.settings import Settings

DEFAULT_MECHANISM = "match"


class MechanismSettings(Settings):
    name: str = DEFAULT_MECHANISM
    parameters: dict[str, Any] = Field(default_factory=dict)


class Sight(StrEnum):
    """In rising order of what is revealed."""

    SHARED_SUM = "shared-sum"
    SUM_PER_BUYER = "sum-per-buyer"
    SINGLE_UPDATES = "single-updates"

    def exceeds(self, allowed: "Sight") -> bool:
        order = list(Sight)
        return order.index(self) > order.index(allowed)

    @property
    def reveals(self) -> str:
        return _REVEALS[self]


_REVEALS = {
    Sight.SHARED_SUM: "one weighted sum over at least three members",
    Sight.SUM_PER_BUYER: "a different sum to each buyer, in which some of your coordinates can stand alone",
    Sight.SINGLE_UPDATES: "your own update, unmixed, to other members",
}
