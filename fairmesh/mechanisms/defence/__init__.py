"""The defence: a stage for any mechanism with one masked sum a round. docs/cheats.md describes it."""

from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache
from typing import Any, cast

from fairmesh.learning.learner import Weights
from fairmesh.mechanisms.defence.reviewer import Auditor, DefenceMemory
from fairmesh.mechanisms.defence.settings import DefenceSettings, LenientSettings
from fairmesh.mechanisms.defence.standing import Standing, is_tainted
from fairmesh.mechanisms.fitting import choose
from fairmesh.mechanisms.interface import Finish, Finisher, Mechanism
from fairmesh.mechanisms.turn import Turn
from fairmesh.protocol.ledger.opinions import SCALE, Opinion

__all__ = ["DefenceSettings", "LenientSettings", "defended"]


def defended(inner: Mechanism[Any], settings: DefenceSettings) -> Mechanism[Any]:
    """A sum is reviewed before it is applied, so a discarded one leaves the inner memory as it was."""
    if not settings.enabled:
        return inner
    return replace(
        inner,
        memory=_with_defence(cast(type, inner.memory)),
        reviewer=Auditor(settings),
        finisher=_WaryFinisher(inner.finisher, settings),
        conduct=_Convictions(inner.conduct),
    )


@cache
def _with_defence(inner: type) -> type:
    """The inner pieces find their fields where they always were."""
    own = ("defence", DefenceMemory, field(default_factory=DefenceMemory))
    return make_dataclass("Defended", [own], bases=(inner,))


@dataclass(frozen=True)
class _Convictions:
    inner: Callable[[Turn[Any]], dict[int, Opinion]]

    def __call__(self, turn: Turn[Any]) -> dict[int, Opinion]:
        return self.inner(turn) | dict.fromkeys(Standing(turn.ledger).convicted(), Opinion(0, SCALE))


class _WaryFinisher(Finisher[Any]):
    """After poison that nobody could be left out for, the shared model must prove itself."""

    def __init__(self, inner: Finisher[Any], settings: DefenceSettings) -> None:
        self._inner, self._settings, self.validates = inner, settings, inner.validates

    def general(self, turn: Turn[Any]) -> Weights:
        return self._inner.general(turn)

    def finish(self, turn: Turn[Any], general: Weights) -> Finish:
        site, finish = turn.site, self._inner.finish(turn, general)
        if not is_tainted(turn.ledger, turn.me, self._settings):
            return finish
        models = {"standalone": turn.standalone} | {finish.choice: finish.fitted}
        choice = choose(site.learner, models, site.validation or site.samples)
        return Finish(finish.general, models[choice], choice)
