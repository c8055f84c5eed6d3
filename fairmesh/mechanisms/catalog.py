"""Mechanisms by name: fairmesh's own, and those that installed packages add."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from fairmesh.errors import FairmeshError
from fairmesh.mechanisms.interface import Design, Mechanism
from fairmesh.mechanisms.settings import MechanismSettings
from fairmesh.settings import Settings, validated

MECHANISMS = {
    "match": "fairmesh.mechanisms.match:MATCH",
}


def designs() -> dict[str, str]:
    """Where each is. A task can name an installed mechanism, but never code to import."""
    installed = {entry.name: entry.value for entry in entry_points(group="fairmesh.mechanisms")}
    return MECHANISMS | {name: place for name, place in installed.items() if name not in MECHANISMS}


def parameters_of(settings: MechanismSettings) -> Settings:
    """With a value for each that the task leaves out."""
    kind: type[Settings] = _design(settings.name).parameters
    return validated(kind, settings.parameters, f"the parameters of {settings.name}")


def build_mechanism(settings: MechanismSettings) -> Mechanism[Any]:
    return _design(settings.name).build(parameters_of(settings))


def _design(name: str) -> Design[Any]:
    place = MECHANISMS.get(name) or designs().get(name)
    if place is None:
        raise FairmeshError(f"there is no mechanism {name!r}; choose from {', '.join(designs())}")
    design: Design[Any] = resolve_name(place)
    return design
