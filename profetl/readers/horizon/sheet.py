"""`profiler.csv`, which is no table: titled sections of `key,value` rows, and of latencies under a header."""

import csv
import re

from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.formats.csv.parser import IRREGULAR
from profetl.readers.horizon.run import CONDITIONS, DAMAGED, LATENCIES, RESULTS, STATISTICS, BenchmarkRun, Report

NOT_READ = Code(
    "horizon.rows_not_read",
    "warning",
    "Rows of `profiler.csv` are in a layout that profetl does not know.",
    "Supply the `profiler.log` that was written beside it, which holds the same figures.",
)

_STAGE = re.compile(r"Stage\d|Total$")


def parse(text: str, file: str, report: Report) -> list[BenchmarkRun]:
    lines = [line for line in text.splitlines() if "\0" not in line]
    found = re.search(r"(?i)(?:fps|frame_count|thread_num)\"?([,;\t|])", text)
    delimiter = found[1] if found else ","
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    except csv.Error as error:
        raise InputError(file, f"it is not CSV ({error})", "Copy the file again.") from None
    run, section, header, unknown = BenchmarkRun(), "", list[str](), 0
    latencies: dict[tuple[str, str], dict[str, object]] = {}
    for row in rows:
        if not (cells := [cell for cell in row if cell]):
            continue
        if delimiter != ",":  # a spreadsheet may then have written decimal commas
            row = [re.sub(r"^(\d+),(\d+)$", r"\1.\2", cell) for cell in row]
        key = cells[0].lower()
        if key in (*CONDITIONS, *LATENCIES):
            section = key
        if "avg_time" in (names := [re.sub(r"\W.*", "", cell.lower()) for cell in row]):
            header = names
        elif key == section:
            continue
        elif key in ("core_id", "model_name", "ucp_version"):
            run.set(key, ",".join(cells[1:]))
        elif section in CONDITIONS and len(cells) == 2:
            run.set(cells[0], next(cell for cell in reversed(row) if cell))
        elif section in LATENCIES and _is_latency_row(row, cells, header):
            named = zip(header, row, strict=False)
            figures: dict[str, object] = {name: cell for name, cell in named if name in STATISTICS}
            stage = next(filter(_STAGE.match, cells[1:]), None)
            latencies.setdefault((section, cells[0]), {}).update({stage: figures} if stage else figures)
        elif section:
            unknown += 1
    for (section, name), value in latencies.items():
        run.add_latency(name, value, is_node=section == "model_latency")
    report(NOT_READ("rows are in an unknown layout", file=file, count=unknown))
    if "\0" in text or not run.figures.keys() >= set(RESULTS):
        report(DAMAGED("it is cut off or damaged; the whole figures were kept", file=file))
    if not text.endswith(("\n", "\r")):
        report(IRREGULAR("the last row has no line end, so its last value may be cut", file=file))
    return [run]


def _is_latency_row(row: list[str], cells: list[str], header: list[str]) -> bool:
    """A name, perhaps a stage, and all the statistics. `cells` is the row without its empty cells."""
    fits_header = len(row) >= len(header) > 0
    return fits_header and len(cells) > len(STATISTICS) and not _STAGE.match(cells[0])
