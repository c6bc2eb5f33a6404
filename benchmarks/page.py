"""The tables of docs/performance.md. Each is the first one under the heading that ends with its benchmark's name."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
HEADER = "| Job | profetl | Against | Ratio | Target |\n|---|---|---|---|---|\n"


def with_table(page: str, name: str, rows: str) -> str:
    table = re.search(rf"^## .*`{name}`\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)
    if not table:
        raise SystemExit(f"{PAGE} has no table under a heading that ends with `{name}`.")
    return page[: table.start(1)] + HEADER + rows + page[table.end(1) :]
