"""`mechanisms`: what a task can choose from."""

import inspect
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairmesh.commands.output import print_table
from fairmesh.errors import FairmeshError


def mechanisms(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Print this mechanism's section for a task file.")
    ] = None,
    after: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="With kang: start from the opinions on an earlier run's or node's ledger."
        ),
    ] = None,
) -> None:
    """List the mechanisms and their parts, with their source and what each must see."""
    if after and name != "kang":
        raise FairmeshError(
            "--after goes with kang, whose opinions carry over: fairmesh mechanisms kang --after DIR"
        )
    if name is None:
        _print_catalog()
        return

    import tomli_w

    from fairmesh.mechanisms.catalog import parameters_of
    from fairmesh.mechanisms.settings import MechanismSettings

    stated = {"reputation": {"earlier": _opinions_in(after)}} if after else {}
    parameters = parameters_of(MechanismSettings(name=name, parameters=stated))
    section = {"name": name, "parameters": parameters.model_dump(mode="json", exclude_none=True)}
    print(tomli_w.dumps({"mechanism": section}), end="")


def _opinions_in(path: Path) -> dict[str, tuple[float, float]]:
    from fairmesh.lab.folder import RunFolder
    from fairmesh.lab.history import replay_folder
    from fairmesh.mechanisms.parts.reputation.subjective_logic import carried_opinions

    ledger = replay_folder(path)
    # Each launch makes new accounts for the same peers. In a consortium only the account can be trusted.
    by_name = RunFolder(path).facts.exists()
    keys = [member.label if by_name else member.address for member in ledger.members]
    return {keys[member]: view for member, view in carried_opinions(ledger).items()}


def _print_catalog() -> None:
    from fairmesh.mechanisms.catalog import build_mechanism, designs, find_design
    from fairmesh.mechanisms.parts.registry import find_part, part_names
    from fairmesh.mechanisms.parts.slots import SLOTS
    from fairmesh.mechanisms.settings import MechanismSettings

    rows = []
    for name in designs():
        try:
            rows.append(
                (name, str(build_mechanism(MechanismSettings(name=name)).sees), find_design(name).summary)
            )
        except FairmeshError as error:  # one installed package must not hide the rest
            rows.append((name, "", str(error)))
    print_table("Mechanisms", ("name", "must see", "what it is"), rows, text=range(3))
    for slot in SLOTS:
        kinds = {name: find_part(slot, name) for name in part_names(slot)}
        print_table(
            slot.capitalize(),
            ("part", "source", "must see", "what it does"),
            [
                (name, kind.source, kind.sees + (kind.publishes and f"; {kind.publishes}"), _summary(kind))
                for name, kind in kinds.items()
            ],
            text=range(4),
        )


def _summary(kind: type) -> str:
    return (inspect.getdoc(kind) or "").partition("\n")[0]
