"""The manual stays true: its examples run, its links lead somewhere, and its generated pages are current."""

import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from docs import generate
from tests.support.converting import ROOT, environment, profetl
from tests.support.viewing import fetched, viewing

READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
PAGES = [*READMES, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def checkout(tmp_path):
    for folder in ("fixtures/cluster", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    return tmp_path


def commands_in(*pages):
    lines = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True) for line in lines]


def test_the_readmes_commands_run(checkout):
    assert commands_in("README.zh-CN.md") == commands_in("README.md")
    commands = commands_in("README.md", "docs/diagnostics.md", "docs/dynamic-profiling.md")
    assert len(commands) >= 8
    for program, *arguments in commands:
        if program == "make":  # .ci/run runs these
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            assert f"make {arguments[0]}" in (ROOT / ".ci/run").read_text()
        elif arguments[0] == "view":
            with viewing(*arguments[1:], cwd=checkout) as (address, _):
                assert b"Rank 2 computes" in fetched(address)
        elif program != "uv":  # the packaging tests run that
            done = profetl(*arguments, cwd=checkout)
            assert (program, done.returncode, bool(done.stdout)) == ("profetl", 0, True), done.stderr


def test_the_readmes_finding_is_what_summary_prints(converted):
    printed = profetl("summary", converted("pytorch/text-level1", align="auto").location).stdout
    (finding,) = {block for page in READMES for block in blocks(page, "text")}
    assert finding in printed


def test_the_python_example_runs(checkout):
    (example,) = blocks("docs/python.md", "python")
    subprocess.run([sys.executable, "-c", example], cwd=checkout, env=environment(), check=True)
    assert (checkout / "out/rank1.pftrace").stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page in READMES or all(f"(docs/{page.name})" in readme.read_text("utf-8") for readme in READMES)


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generate.files().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


def test_the_diagnostics_page_has_every_code_once():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "profetl").rglob("*.py"))
    declared = Counter(re.findall(r'\bCode\(\s*"([^"]+)"', sources))
    assert declared == Counter(
        re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/diagnostics.md").read_text("utf-8"), re.MULTILINE)
    )
    assert set(declared.values()) == {1}
