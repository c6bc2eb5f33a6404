"""Says when data has gone through a decoder that no real capture has checked."""

from collections.abc import Iterable

from profetl.diagnostics import Code
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.kinds import Kind

UNCONFIRMED = Code(
    "raw.unconfirmed",
    "info",
    "Some kinds of record were decoded by rules that no real capture of this chip has checked. The page on support "
    "says how far each one is checked.",
    "Export one capture with the vendor's msprof, and run `profetl verify` on it.",
)


def report_unconfirmed(prof: ProfDirectory, used: Iterable[Kind]) -> None:
    """One finding for the whole directory, however many kinds and folders it has."""
    if labels := sorted({kind.label for kind in used if kind.check(prof.chip.number) != "real"}, key=str.lower):
        chip = prof.chip.name or (f"platform {prof.chip.number}" if prof.chip.number >= 0 else "unknown chip")
        message = f"no real capture of the {chip} has checked the decoding of {', '.join(labels)}"
        prof.report(UNCONFIRMED(f"{message}. `profetl verify` compares it with a vendor export."))
