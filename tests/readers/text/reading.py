"""Reading the text form without the rest of the pipeline, and the files themselves with the standard library."""

import csv
import json
import tempfile
from collections import Counter
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

from profetl import schema
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover
from profetl.readers.text import reading as text
from profetl.storage.location import Location

OUTPUT = "ASCEND_PROFILER_OUTPUT"
SLICE_TABLES = ("framework_ops", "api_calls", "tasks", "comm_tasks", "collectives", "overlap", "events", "markers")
LEVEL1 = "pytorch/text-level1/rank0_ascend_pt"


class Read:
    """The tables of the one process in a folder, as the reader leaves them: `read["kernels"]` is a list of dicts."""

    def __init__(self, folder, wanted=schema.TABLES):
        with tempfile.TemporaryDirectory() as scratch:
            (process,) = discover([InputSpec(Location.of(folder))], Diagnostics(), Path(scratch))
            cards = ProcessTables(Path(scratch), wanted)
            text.read(Inputs(process, Path(scratch)), cards)
            cards.attach_host_rows()
            self.tables = {(c.device, t): c.read(t) for c in cards.devices for t in list(c.spools) if c.rows(t)}
        self.devices, self.info = [card.device for card in cards.devices], cards.info
        self.findings = list(cards.diagnostics)
        self.codes = {finding.code for finding in self.findings}
        self.is_damaged = any(finding.severity == "error" for finding in self.findings)

    def __getitem__(self, table):
        return [row for (_, name), rows in self.tables.items() if name == table for row in rows.to_pylist()]

    def columns(self, table, *names):
        parts = (rows.select(names) for (_, name), rows in self.tables.items() if name == table)
        return [tuple(row.values()) for rows in parts for row in rows.to_pylist()]

    def counted(self, table, *names):
        return Counter(self.columns(table, *names))


def ns(microseconds):
    return int((Decimal(microseconds) * 1000).quantize(Decimal(1), ROUND_HALF_UP))


def events_of(path):
    return json.loads(path.read_text(), parse_float=str)


def lines_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def folder_with(tmp_path, files):
    """A folder of files given by path: text as it is, anything else as JSON."""
    for name, content in files.items():
        (path := tmp_path / "input" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return tmp_path / "input"
