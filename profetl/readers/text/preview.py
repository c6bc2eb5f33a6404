"""What would keep an export's files from being read, as far as their first bytes show."""

from collections.abc import Iterator

from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.csv.reader import find_header
from profetl.inputs.candidate import Candidate
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.storage.location import at_once


def refusals(inputs: Inputs) -> Iterator[str]:
    process = inputs.process
    files = [file for file in process.files if file.form == "text" and file.kind != "other_report"]
    return filter(None, at_once(lambda file: _refusal(process, file), files))


def _refusal(process: Process, file: InputFile) -> str | None:
    head = Candidate(process.root / file.path, file.size).head
    try:
        if head.startswith(encoding.LFS_POINTER):
            raise encoding.lfs_refusal(file.path)
        text = head if head.startswith((b"PK", b"\xd0")) else encoding.decode(head).encode()
        if file.name.lower().endswith(".csv") or not text.strip():
            find_header(text.replace(b"\r", b"\n"), file.path, set())
        elif file.name.lower().endswith(".json") and not text.lstrip().startswith((b"[", b"{", b"\0")):
            raise InputError(file.path, "it is not JSON", "Export it again.")
    except InputError as error:
        return str(error)
    return None
