"""Choose the base form of a process, which gives the linked rows and their times. The others add what it lacks."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from profetl import readers, schema
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats.encoding import lfs_refusal
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.readers import Reader, merge
from profetl.readers.core_types import fill_core_types
from profetl.readers.unread import unread_files

PASSED_OVER = Code(
    "form.passed_over",
    "warning",
    "One form of a card is damaged, or lacks its main rows, so another form gives them.",
    "Nothing, unless you need what only that form holds: then export or copy it again.",
)
FULLER = Code(
    "form.fuller",
    "info",
    "Another form of a card holds device tasks that the base form lacks.",
    "To have them, convert with the `--from` that the message names.",
)
ADDED = Code(
    "form.added",
    "info",
    "Another form of a card gave tables, series or columns that the base form lacks.",
    "Nothing. `--from` reads one form alone.",
)
UNUSABLE = Code(
    "form.unusable",
    "error",
    "One form of a card cannot be read, and no other holds device tasks in its place.",
    "Follow the message, or copy the file again.",
)

_MAIN_TABLES = ("tasks", "api_calls", "framework_ops")


@dataclass
class _Reading:
    reader: Reader
    cards: ProcessTables
    refusal: InputError | None = None

    @property
    def form(self) -> str:
        return self.reader.name

    @property
    def damage(self) -> list[Diagnostic]:
        return [finding for finding in self.cards.diagnostics if finding.severity == "error"]

    @property
    def devices(self) -> int:
        return sum(bool(card.rows("tasks")) for card in self.cards.devices)

    def is_complete(self, devices: int) -> bool:
        is_sound = not self.refusal and not self.damage
        return is_sound and self.devices >= devices and all(map(self.cards.rows, ("tasks", "api_calls")))


def read_process(inputs: Inputs, scratch: Path, only: str | None = None) -> ProcessTables:
    present = [readers.named(form) for form in inputs.process.forms]
    chosen = [reader for reader in present if only in (None, reader.name)]
    if not chosen:
        raise nothing_to_read(inputs.process, only)
    supplements = [it.supplement for it in chosen if it.supplement and inputs.of_kind(it.supplement.kind)]
    devices = max(reader.layout.devices_with_tasks(inputs.process) for reader in present)
    readings: list[_Reading] = []
    for reader in chosen:
        complete = next((reading.cards for reading in readings if reading.is_complete(devices)), None)
        readings.append(_read(reader, inputs, scratch, merge.wanted_beside(complete) if complete else schema.TABLES))
    usable = [reading for reading in readings if not reading.refusal]
    if not usable:
        # Its reader may have seen only an empty or cut file, whose real fault is that it did not unpack.
        if damage := next((finding for finding in inputs.findings if finding.severity == "error"), None):
            raise InputError(damage.file or inputs.process.source, damage.message.rstrip("."), "")
        raise next(reading.refusal for reading in readings if reading.refusal)

    def merit(reading: _Reading) -> tuple[int, bool, int, int]:
        """More main tables; then no damage, or else more rows that survived it; then more devices."""
        main = {table for table in _MAIN_TABLES if reading.cards.rows(table)}
        main |= {supplement.table for supplement in supplements}  # these can be added to any base
        surviving = sum(map(reading.cards.rows, main)) if reading.damage else 0
        return len(main), not reading.damage, surviving, reading.devices

    base = max(usable, key=merit)
    cards = base.cards
    for supplement in supplements:
        if not cards.rows(supplement.table):
            supplement.read(inputs, cards)
    cards.attach_host_rows()
    for other in readings:
        if other is not base:
            _add(other, base, is_preferred=readings.index(other) < readings.index(base))
    pointer = next((finding for finding in base.damage if finding.code == f"{base.form}.lfs_pointer"), None)
    if pointer and not any(map(cards.rows, schema.TABLES)):  # a clone made without Git LFS holds no data at all
        raise lfs_refusal(pointer.file or inputs.process.source)
    cards.diagnostics.extend([*inputs.findings, *unread_files(inputs.process)])
    cards.end_stage()
    for card in cards.devices:
        fill_core_types(card, is_of_2023=cards.info.clock == "monotonic")
    cards.info.form = base.form
    return cards


def _read(reader: Reader, inputs: Inputs, scratch: Path, wanted: Collection[str]) -> _Reading:
    cards = ProcessTables(scratch, wanted)
    try:
        reader.read(inputs, cards)
    except InputError as refusal:
        return _Reading(reader, ProcessTables(scratch), refusal)
    return _Reading(reader, cards)


def _add(other: _Reading, base: _Reading, *, is_preferred: bool) -> None:
    cards = base.cards
    instead = f"The {base.form} form was read instead."
    if refusal := other.refusal:
        if cards.rows("tasks"):
            cards.report(PASSED_OVER(f"{refusal.cause}. {instead}", file=refusal.file))
        else:
            cards.report(UNUSABLE(f"{refusal.cause}. {refusal.remedy}", file=refusal.file))
        return
    other.cards.attach_host_rows()
    if not cards.rows("tasks"):  # the base does not make up for what the damage cost
        cards.diagnostics.extend(other.damage)
    else:
        for finding in other.damage:
            cards.report(PASSED_OVER(f"{finding.message.rstrip('.')}. {instead}", file=finding.file))
    if is_preferred and not other.damage and any(map(other.cards.rows, _MAIN_TABLES)):
        lacking = [table for table in _MAIN_TABLES if cards.rows(table) and not other.cards.rows(table)]
        lack = f"has no {' or '.join(lacking)}" if lacking else "has the tasks of fewer devices"
        cards.report(PASSED_OVER(f"the {other.form} form {lack}. {instead}"))
    if cards.rows("tasks") and (more := other.cards.rows("tasks") - cards.rows("tasks")) > 0:
        message = f"the {other.form} form has more tasks than the {base.form} form. --from {other.form} reads them."
        cards.report(FULLER(message, count=more))
    if added := merge.add_missing(cards, other.cards):
        cards.report(ADDED(f"the {other.form} form added: {', '.join(added)}"))
        cards.diagnostics.extend(finding for finding in other.cards.diagnostics if finding.code in other.reader.caveats)


def nothing_to_read(process: Process, only: str | None) -> InputError:
    if process.findings:
        return InputError(process.findings[0].file or process.source, process.findings[0].message.rstrip("."), "")
    if process.forms:
        cause = f"it has no {only} form, only {' and '.join(process.forms)}"
        return InputError(process.source, cause, "Leave out --from.")
    cause = "profiling started here, but there is no data"
    return InputError(process.source, cause, "The job may have been killed, or the data folders were not copied.")
