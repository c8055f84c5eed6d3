"""Redraw the diagram in docs/protocol.md from the table of transitions."""

import re
from pathlib import Path

from fairmesh.protocol.ledger.state import Phase
from fairmesh.protocol.ledger.transitions import TRANSITIONS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "protocol.md"


def diagram() -> str:
    lines = ["```mermaid", "stateDiagram-v2", f"    [*] --> {Phase.GATHERING.name.title()}"]
    for phase, moves in TRANSITIONS.items():
        lines += [f"    {phase.name.title()} --> {to.name.title()}: {why.value}" for why, to in moves.items()]
    return "\n".join([*lines, "```"])


if __name__ == "__main__":
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub("```mermaid.*?```", diagram(), page, count=1, flags=re.DOTALL), encoding="utf-8")
