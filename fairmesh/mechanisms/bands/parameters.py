"""The figures of `bands` that a task can set. They are in its hash, and docs/bands.md explains them."""

from pydantic import Field

from fairmesh.mechanisms.defence import LenientSettings
from fairmesh.protocol.ledger.opinions import SCALE
from fairmesh.protocol.ledger.state import BANDS
from fairmesh.settings import Settings


class Prices(Settings):
    """The contract's `BandPrices`, which says what each means."""

    price: int = Field(default=100, ge=1, le=10**6)
    opening_rounds: int = Field(default=4, ge=1, le=1000)
    equals: int = Field(default=300, ge=0, le=SCALE)
    least: int = Field(default=2, ge=1, le=BANDS)  # a single band can make a model worse
    steep: int = Field(default=50, ge=0, lt=BANDS)
    steep_gap: int = Field(default=33, ge=1, le=SCALE)
    gradual_gap: int = Field(default=800, ge=1, le=SCALE)
    reach: int = Field(default=9_200, ge=1, le=SCALE)
    wide_model: int = Field(default=100_000, ge=1, le=10**9)
    most_relief: int = Field(default=16, ge=1, le=1000)
    vesting: int = Field(default=80, ge=BANDS, le=SCALE)


class BandParameters(Settings):
    # Nesterov's, on the shared model. It makes up for updates that were trained on part of that model.
    momentum: float = Field(default=0.6, ge=0, lt=1)
    # A task file may state it, to no effect: the finish decides how far a model leans to its member's rows.
    keep: float | None = Field(default=None, ge=0, le=1, exclude=True)
    prices: Prices = Prices()
    defence: LenientSettings = LenientSettings()
