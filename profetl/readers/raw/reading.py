"""Read each `PROF_*` directory: its tasks first, then its other kinds of record."""

from profetl import schema
from profetl.dataset.card_info import CardInfo
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code, Diagnostic
from profetl.inputs.staging import Inputs
from profetl.readers.raw.completeness import report_small_files, report_unknown_hashes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder, prof_directories
from profetl.readers.raw.kinds import KINDS, Kind
from profetl.readers.raw.support import report_unconfirmed
from profetl.readers.raw.task_join import join_tasks

UNKNOWN_KIND = Code(
    "raw.unknown_kind",
    "warning",
    "A raw file holds a kind of record that profetl does not read.",
    "The rest was converted. For this data, export the capture with the vendor's msprof and convert that.",
)


def read(inputs: Inputs, cards: ProcessTables) -> None:
    if not inputs.of_kind("raw_slice"):
        return
    inputs.prefetch(inputs.of_kind("raw_slice", "raw_done"))
    findings: list[Diagnostic] = []
    for folders in prof_directories(inputs, findings.append):
        prof = ProfDirectory(inputs, cards, folders, findings.append)
        _add_card_info(prof)
        report_small_files(prof)
        join_tasks(prof)
        report_unconfirmed(prof, [kind for folder in folders for kind in _read_other_kinds(prof, folder)])
        report_unknown_hashes(prof)
        for folder in folders:
            if not prof.clocks(folder).is_anchored:
                _forget_instants(prof.card(folder))
    for finding in sorted(findings, key=lambda found: (found.code, str(found))):  # threads report in any order
        cards.report(finding)


def _add_card_info(prof: ProfDirectory) -> None:
    window = prof.clocks(prof.folders[0])
    prof.cards.info.update(CardInfo(chip=prof.chip.name, pid=prof.pid, clock="unix"))
    prof.cards.info.session_start_ns, prof.cards.info.session_end_ns = window.start_ns, window.end_ns
    for folder in prof.devices:
        mhz, cubes, vectors = (
            folder.hardware("DeviceInfo", key) for key in ("aic_frequency", "ai_core_num", "aiv_num")
        )
        cube_cores, vector_cores = int(cubes) if cubes else None, int(vectors) if vectors else None
        prof.card(folder).info.update(CardInfo(core_mhz=mhz, cube_cores=cube_cores, vector_cores=vector_cores))


def _read_other_kinds(prof: ProfDirectory, folder: Folder) -> list[Kind]:
    """Read the kinds that have a function. Returns those whose decoding was used, the task join's among them."""
    for name, file in folder.kinds.items():
        if not any(kind.is_named(name, folder) for kind in KINDS):
            prof.report(UNKNOWN_KIND(f"{name} records are not read", file=file.path, count=len(file.slices)))
    used = []
    for kind in (kind for kind in KINDS if any(kind.is_named(name, folder) for name in folder.kinds)):
        rows_before = sum(map(prof.cards.rows, schema.TABLES))
        if kind.read:
            kind.read(prof, folder)
        if not kind.part or sum(map(prof.cards.rows, schema.TABLES)) > rows_before:
            used.append(kind)
    return used


def _forget_instants(card: CardTables) -> None:
    """With no clock anchor, durations hold, but start times mean nothing."""
    for table in card.spools:
        card.replace(table, **dict.fromkeys(schema.table(table).instants))
