"""Every tuned figure of the defence. They are in the task's hash."""

from pydantic import Field

from fairmesh.settings import Settings


class DefenceSettings(Settings):
    enabled: bool = True
    # The most numbers in a sketch, and the most audits that may find nothing.
    numbers: int = Field(default=512, ge=1, le=4096)
    audits: int = Field(default=6, ge=0)
    # In per cent of a buyer's own loss: the rise that is an alarm, the total of alarms that opens an audit,
    # and the rise at most buyers that discards a sum even if nobody is found.
    alarm: int = Field(default=2, ge=1)
    loud: int = Field(default=10, ge=1)
    grave: int = Field(default=25, ge=1)
    # A member measures updates against where this many steps on its own rows take the initial model.
    # With 0, no update is judged by its direction.
    steps: int = Field(default=50, ge=0, le=10_000)
    # A first update is suspect if it agrees with those steps less than this share of what is typical.
    agreement: float = Field(default=0.3, ge=0, lt=1)
    # When a suspect is back, that holds again if its cosine is this far below the typical one.
    gap: float = Field(default=0.6, gt=0)
    # After an alarm, an update is suspect at this many times the typical length. At the square, it always is.
    length: float = Field(default=3.0, gt=1)
