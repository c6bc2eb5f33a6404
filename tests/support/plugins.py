"""The toy plug-ins of `docs/extending.md`."""

import os
import re

from tests.support.converting import ROOT

START_NS = 1_760_000_000_000_000_000


def guide_files():
    """The guide's code blocks that open with a file's name, by that name."""
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    return dict(re.findall(r"^```\w+\n# (\S+\.(?:py|toml))\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def ticks(rank):
    return f"ticks {rank}\nMatMul {START_NS} {5000 + rank}\nAdd {START_NS + 6000} 1000\n"


def importing(folder):
    """The environment in which the packages installed in `folder` are seen."""
    return {"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
