"""The raw form: the binary records in `PROF_*`, decoded with no CANN."""

from profetl import schema
from profetl.diagnostics import Code, Diagnostic
from profetl.intake.cards import Card, Cards
from profetl.intake.inputs import Inputs
from profetl.readers.raw.facts import add_facts
from profetl.readers.raw.folders import Folder, prof_directories
from profetl.readers.raw.kinds import KINDS, Kind
from profetl.readers.raw.run import Run
from profetl.readers.raw.support import report_unconfirmed
from profetl.readers.raw.work import read_work

UNKNOWN_KIND = Code(
    "raw.unknown_kind",
    "warning",
    "A raw file holds a kind of record that profetl does not read.",
    "The rest was converted. For this data, export the capture with the vendor's msprof and convert that.",
)


def read(inputs: Inputs, cards: Cards) -> None:
    if not inputs.of_kind("raw_slice"):
        return
    inputs.prefetch(inputs.of_kind("raw_slice", "raw_done"))
    findings: list[Diagnostic] = []
    for folders in prof_directories(inputs, findings.append):
        run = Run(inputs, cards, folders, findings.append)
        add_facts(run)
        read_work(run)
        report_unconfirmed(run, [kind for folder in folders for kind in _read_other_kinds(run, folder)])
        for folder in folders:
            if not run.clocks(folder).is_anchored:
                _forget_instants(run.card(folder))
    for finding in sorted(findings, key=lambda found: (found.code, str(found))):  # two threads found them
        cards.report(finding)


def _read_other_kinds(run: Run, folder: Folder) -> list[Kind]:
    """Returns the kinds that the folder's data went through."""
    for name, series in folder.kinds.items():
        if not any(kind.is_named(name, folder) for kind in KINDS):
            run.report(UNKNOWN_KIND(f"{name} records are not read", file=series.file, count=len(series.slices)))
    used = []
    for kind in (kind for kind in KINDS if any(kind.is_named(name, folder) for name in folder.kinds)):
        rows_before = sum(map(run.cards.rows, schema.TABLES))
        if kind.read:
            kind.read(run, folder)
        if not kind.part or sum(map(run.cards.rows, schema.TABLES)) > rows_before:
            used.append(kind)
    return used


def _forget_instants(card: Card) -> None:
    for table in card.spools:
        card.replace(table, **dict.fromkeys(schema.table(table).instants))
