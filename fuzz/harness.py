"""Running one input: a line that names a file of a scene, then the bytes that stand in for that file."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from profetl.dataset.parts import write_parts
from profetl.derive import derive
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError, UsageError
from profetl.inputs.discover import InputSpec
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.config import load
from profetl.pipeline.discovery import discover
from profetl.readers.forms import read_process
from profetl.readers.identity.resolve import identify
from profetl.storage.location import Location


def joined(name: str, content: bytes) -> bytes:
    return name.encode() + b"\n" + content


def split(data: bytes) -> tuple[str, bytes]:
    name, _, content = data.partition(b"\n")
    return name.decode(errors="replace"), content


def execute(scenes: Path, name: str, content: bytes) -> Mapping[str, int | str]:
    """The rows of each table and the count of each diagnostic, or the refusal. Other errors and warnings are raised."""
    with _replaced(scenes / name, content), warnings.catch_warnings(action="error"):
        try:
            if name.endswith(".yaml"):  # only loaded: the places that it names are never opened
                return {"inputs": len(load(Location.of(scenes / name)).inputs)}
            return _read(scenes / name.partition("/")[0])
        except (InputError, UsageError) as refusal:
            return {"refused": str(refusal)}


def parse(path: Path, content: bytes, parser: Callable[[], object]) -> None:
    """As `execute`, with only the file's own parser."""
    with _replaced(path, content), warnings.catch_warnings(action="error"), suppress(InputError, UsageError):
        parser()


@contextmanager
def _replaced(path: Path, content: bytes) -> Iterator[None]:
    with path.open("r+b", buffering=0) as file:  # some file systems flush a file that is emptied and written again

        def write(data: bytes) -> None:
            file.seek(0)
            file.truncate(file.write(data))

        original = file.read()
        write(content)
        try:
            yield
        finally:
            write(original)


def _read(scene: Path) -> dict[str, int]:
    findings, outcome = Diagnostics(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for process in discover([InputSpec(Location.of(scene))], findings, Path(scratch)):
            outcome |= _convert(process, Path(tempfile.mkdtemp(dir=scratch)), findings)
    for finding in findings:
        outcome[finding.code] = outcome.get(finding.code, 0) + finding.count
    return outcome


def _convert(process: Process, scratch: Path, findings: Diagnostics) -> dict[str, int]:
    inputs = Inputs(process, scratch)
    cards = read_process(inputs, scratch)
    identify(inputs, cards)
    derive(cards, None)
    write_parts(process, cards, "", scratch, "parts")
    findings.extend(cards.diagnostics)
    for card in cards.devices:
        for spool in card.spools.values():
            for column in spool.filled_columns():
                for _, piece in spool.pieces(column):
                    if piece is not None:
                        piece.validate(full=True)  # Parquet takes text that is not UTF-8, and then nothing can read it
    return {table: cards.rows(table) for card in cards.devices for table in card.spools if card.rows(table)}
