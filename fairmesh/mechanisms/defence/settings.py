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
    agreement: float = Field(default=0.3, gt=-1, lt=1)
    # When a suspect is back, that holds again if its cosine is this far below the typical one.
    gap: float = Field(default=0.6, gt=0)
    # Multiples of the typical length: suspect after an alarm, and suspect always.
    long: float = Field(default=3.0, gt=1)
    oversized: float = Field(default=9.0, gt=1)

    def after_grave_harm(self) -> "DefenceSettings":
        """No honest member does that to most buyers, so nothing more lenient than the defaults applies."""
        usual = DefenceSettings()
        stern = {"agreement": max(self.agreement, usual.agreement), "long": min(self.long, usual.long)}
        return self.model_copy(update=stern)


class LenientSettings(DefenceSettings):
    """For mechanisms whose benchmark doesn't say whose rows are unlike the rest.

    Such a member's steps are long and contrary, like a label flipper's. Both pass unless they do grave harm.
    """

    agreement: float = Field(default=-0.6, gt=-1, lt=1)
    long: float = Field(default=9.0, gt=1)
