"""The task file's [probes] section."""

from typing import Literal

from pydantic import Field

from fairmesh.settings import Settings

DEFAULT_EPSILON = 4.0
DEFAULT_DELTA = 1e-6
PRIVATE_COUNT = (
    10_000  # the default without a public sample: synthetic probes say less each, and cost no data
)


class ProbeSettings(Settings):
    # In all: members publish equal shares of it.
    count: int = Field(default=2000, ge=150, le=100_000)
    generator: Literal["statistics", "dpgan"] = "statistics"
