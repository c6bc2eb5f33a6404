"""The package works away from the checkout. Only the README's install line downloads its dependencies."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.converting import DEMO, ROOT
from tests.support.viewing import fetched

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("profetl", "schemas"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_converts_and_queries(way, repository, tmp_path):
    package = f"git+{repository.as_uri()}"
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, repository], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", tmp_path / "site", package], check=True)

    def run(*arguments):
        return subprocess.check_output(arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, text=True)

    assert run(sys.executable, "-c", "from profetl import schema; print(schema.FOLDER)").endswith(
        "site/profetl/schemas\n"
    )
    assert "4 cards" in run("site/bin/profetl", "convert", DEMO, "-o", "out", "--to", "sqlite,perfetto,report")
    assert int(run("site/bin/profetl", "query", "out", "SELECT count(*) FROM slices", "--format", "csv").split()[1])


def test_the_readmes_line_installs_the_command_in_an_environment_of_its_own(repository, tmp_path):
    (line,) = re.findall(r"^uv .*", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env |= {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    env |= {"UV_CACHE_DIR": str(tmp_path / "cache"), "UV_PYTHON_INSTALL_DIR": str(tmp_path / "python")}
    subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=repository, env=env, check=True)

    view = [tmp_path / "bin" / "profetl", "view", DEMO, "--no-browser"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, text=True, cwd=tmp_path, env=env) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            pages = [fetched(address + path) for path in ("", "timeline", "static/offline.js", "perfetto/")]
        finally:
            process.terminate()
    assert b"Rank 2 computes" in pages[0] and b"Perfetto UI" in pages[-1]
