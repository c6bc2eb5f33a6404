"""Write the two files. Both are there even if they have no rows, so that a reader need not ask."""

from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from profetl.analysis.findings.tables import RANKED_PATH, findings_table
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.diagnostics import Diagnostic
from profetl.writers import Options, WriteTask

FOLDER = "findings"


def plan(store: Store, options: Options) -> list[WriteTask]:
    options.selection.cards(store)
    return [partial(_write, options.selection)]


def _write(selection: Selection, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    (folder / FOLDER).mkdir(exist_ok=True)
    with (
        (folder / FOLDER / "critical_path.parquet").open("wb") as file,
        pq.ParquetWriter(file, RANKED_PATH, compression="zstd") as path,
    ):
        findings = findings_table(store, selection, path.write_table)
    with (folder / FOLDER / "findings.parquet").open("wb") as file:
        pq.write_table(findings, file, compression="zstd")
    return []
