"""Every benchmark runs at its tiny size, so that none rots."""

import re
import shutil
import warnings
from pathlib import Path

import pytest

from benchmarks import figures
from fairmesh.lab.processes import warmed_up
from tests.benchmarks.scripts import run_script

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(path.name for path in ROOT.glob("benchmarks/*.py") if "__main__" in path.read_text())
TABLE = re.compile(r"^\| --- .*\n(\|.*\n)*?\| .*\d", re.MULTILINE)


def pages(root):
    return {path.name: path.read_bytes() for path in (root / "docs").iterdir()}


@pytest.fixture(scope="module")
def nursery():
    with warmed_up() as warm:
        yield warm


@pytest.fixture
def benchmark(nursery, tmp_path):
    """Runs a copy, so that a faulty one can't spoil the real docs, and checks the copied docs."""
    for folder in ("benchmarks", "docs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def run(script, *arguments):
        before = pages(tmp_path)
        ended = run_script(nursery, tmp_path, tmp_path / "benchmarks" / script, *arguments)
        assert pages(tmp_path) == before
        return ended

    return run


def test_the_scripts_are_those_that_the_docs_name():
    named = re.findall(r"python benchmarks/(\w+\.py)", b"".join(pages(ROOT).values()).decode(errors="ignore"))
    assert sorted(set(named)) == SCRIPTS != []


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_tiny_run_prints_results(benchmark, script):
    status, output, errors = benchmark(script, "--tiny")
    assert status == 0, f"{status}\n{errors[-3000:]}"
    skipped = "; ".join(re.findall("^Skipped .*", errors, re.MULTILINE))
    if skipped and not output:
        pytest.skip(skipped)
    if skipped:
        warnings.warn(f"{script}: {skipped}", stacklevel=1)
    assert TABLE.search(output), output


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_tiny_run_cannot_be_published(benchmark, script):
    status, output, errors = benchmark(script, "--tiny", "--publish")
    assert (status, output) == (2, "")
    assert "publish" in errors.splitlines()[-1]
    assert "unrecognized" not in errors


def test_publishing_replaces_only_what_is_between_the_markers(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(figures, "DOCS", tmp_path)
    path, text = tmp_path / "page.md", "a\n<!-- x -->\n{}\n<!-- /x -->\n<!-- xy -->\nb\n<!-- /xy -->\n"
    path.write_text(text.format("old"))
    figures.Page("page.md", tiny=False, publishing=False).show("x", "shown")
    assert path.read_text() == text.format("old")
    figures.Page("page.md", tiny=False, publishing=True).show("x", r"new \1")
    assert path.read_text() == text.format(r"new \1")
    assert capsys.readouterr().out.split("\n\n") == ["shown", r"new \1", ""]
    with pytest.raises(SystemExit, match="has no <!-- z --> marker"):
        figures.Page("page.md", tiny=True, publishing=False).show("z", "shown")


def test_only_a_tiny_run_goes_on_without_a_part(capsys):
    assert not figures.Page("page.md", tiny=True, publishing=False).can_run("links", "root")
    assert capsys.readouterr().err == "Skipped links: needs root\n"
    with pytest.raises(SystemExit, match="links needs root"):
        figures.Page("page.md", tiny=False, publishing=True).can_run("links", "root")
