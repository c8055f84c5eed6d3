"""What every benchmark's command line shares: it prints its results, and puts them in the docs if asked."""

import argparse
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(page: str, name: str, markdown: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->` in docs/`page`."""
    before, after = _around(page, name)
    (DOCS / page).write_text(f"{before}\n{markdown}\n{after}")


def _around(page: str, name: str) -> tuple[str, str]:
    path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    found = re.fullmatch(f"(.*?{re.escape(start)}).*?({re.escape(end)}.*)", path.read_text(), re.DOTALL)
    if not found:
        raise SystemExit(f"{path} has no {start} marker")
    return found[1], found[2]


@dataclass(frozen=True)
class Page:
    """The page of the docs to which a benchmark's results belong."""

    name: str
    tiny: bool
    publishing: bool

    def show(self, marker: str, markdown: str, printed: str | None = None) -> None:
        print(printed or markdown, end="\n\n", flush=True)
        if self.publishing:
            publish(self.name, marker, markdown)
        elif self.tiny:  # so that a lost marker shows before a long run
            _around(self.name, marker)

    def can_run(self, part: str, lacking: str | None) -> bool:
        """A tiny run goes on without a part for which something is lacking. A full run stops."""
        if lacking and not self.tiny:
            raise SystemExit(f"{part} needs {lacking}")
        if lacking:
            print(f"Skipped {part}: needs {lacking}", file=sys.stderr, flush=True)
        return not lacking


def parse(
    parser: argparse.ArgumentParser,
    page: str,
    *,
    needs: Collection[str] = (),
    parts: Collection[str] = (),
    arguments: Sequence[str] | None = None,
) -> tuple[argparse.Namespace, Page]:
    """Adds --tiny and --publish. A full run `needs` some options, and --only picks among `parts`."""
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--tiny", action="store_true", help="rehearse on built-in data; the figures mean nothing"
    )
    size.add_argument("--publish", action="store_true", help=f"also rewrite the figures in docs/{page}")
    if parts:
        parser.add_argument("--only", choices=parts, action="append", help="default: every part")
    options = parser.parse_args(arguments)
    if not options.tiny and (missing := [name for name in needs if not getattr(options, name)]):
        parser.error(f"give {' and '.join(missing)}, or --tiny")
    if parts:
        options.only = options.only or list(parts)
    return options, Page(page, options.tiny, options.publish)
