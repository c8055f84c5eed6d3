"""Mechanisms by name."""

from pkgutil import resolve_name

from fairmesh.errors import FairmeshError
from fairmesh.mechanisms.interface import Mechanism
from fairmesh.mechanisms.parts.combination import PRESETS, combine
from fairmesh.mechanisms.parts.combined import Combined
from fairmesh.mechanisms.settings import MechanismSettings
from fairmesh.settings import validated

MECHANISMS = {
    "bands": "fairmesh.mechanisms.guard:GuardedBands",
    "fedavg": "fairmesh.mechanisms.bands.mechanism:FedAvg",
    "fppdl": "fairmesh.mechanisms.fppdl:Fppdl",
    "fedsac": "fairmesh.mechanisms.fedsac:FedSac",
}


def build_mechanism(settings: MechanismSettings) -> Mechanism:
    if settings.name in PRESETS:
        return Combined(combine(settings.name, settings.parameters))
    if settings.name not in MECHANISMS:
        names = ", ".join([*MECHANISMS, *PRESETS])
        raise FairmeshError(f"there is no mechanism {settings.name!r}; choose from {names}")
    kind: type[Mechanism] = resolve_name(MECHANISMS[settings.name])
    return kind(validated(kind.Parameters, settings.parameters, f"the parameters of {settings.name}"))
