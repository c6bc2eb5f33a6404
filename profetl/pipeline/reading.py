"""The stage that runs once per process: read, derive, and leave parts under the output's `.work`."""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import msgspec

from profetl import build, readers, resources
from profetl.dataset.card_info import CardInfo
from profetl.dataset.packing import WORK, drafts, local_copy
from profetl.dataset.parts import write_parts
from profetl.dataset.process_tables import ProcessTables
from profetl.dataset.read_result import ReadResult
from profetl.derive import derive
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError, ProfetlError
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.metering import Meter
from profetl.readers.forms import read_process
from profetl.readers.identity.resolve import identify, info_by_name
from profetl.storage.failures import is_disk_full, is_out_of_memory, redacted
from profetl.storage.location import Location

CARD_FAILED = Code(
    "card.failed",
    "error",
    "Nothing could be read of a card. The message gives the cause.",
    "Follow the message. The other cards are published, and the next run tries this one again.",
)
MORE_MEMORY = "Run again with more memory or fewer --workers."
PARTS = f"{WORK}/parts"
RESULT = ".result.msgpack"


@dataclass(frozen=True)
class ReadTask:
    process: Process
    output: Location
    form: str = "auto"
    step_marker: str | None = None
    scratch: str | None = None
    comm_kernels: str | None = None
    infer_steps: bool = False
    peaks: CardInfo = field(default_factory=CardInfo)
    inline_bytes: int = 0  # its share of the job's
    copy_bytes: int = 0  # its share of the job's scratch, for a copy of the parts that it sends to a store
    note: Path | None = None  # where it says how far it is; see `metering`

    @property
    def input_bytes(self) -> int:
        """With a floor, as even a tiny card takes a while."""
        return max(sum(file.size for file in self.process.files), 1 << 20)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever reading again could give other rows."""
        process = self.process
        plugins = [readers.named(form).version for form in process.forms]
        facts = (build.source_digest(), plugins, self.form, self.step_marker, self.comm_kernels, self.infer_steps)
        facts_of_input = (process.name, process.source, sorted(process.given.items()), process.files, process.findings)
        return hashlib.sha256(repr((facts, self.peaks, facts_of_input)).encode(errors="replace")).hexdigest()[:24]

    def __call__(self) -> ReadResult:
        meter = Meter(self.note, self.input_bytes) if self.note else None
        with (
            resources.using(replace(resources.current(), meter=meter)),
            tempfile.TemporaryDirectory(prefix="profetl-", dir=self.scratch) as scratch,
        ):
            inputs = Inputs(self.process, Path(scratch))
            try:
                cards = read_process(inputs, Path(scratch), None if self.form == readers.AUTO else self.form)
                identify(inputs, cards)
                cards.info.update(self.peaks)
                derive(cards, self.step_marker, comm_kernels=self.comm_kernels, infer_steps=self.infer_steps)
                return self._save(cards, inputs.had_read_error)
            except InputError as error:
                finding = CARD_FAILED(f"{error.cause}. {error.remedy}", file=error.file)
                return self.failed(finding, was_disturbed=inputs.had_read_error)
            except Exception as error:
                if is_out_of_memory(error):
                    return self.failed(CARD_FAILED(f"there was not enough memory to read it. {MORE_MEMORY}"))
                if isinstance(error, ProfetlError) or is_disk_full(error):
                    raise  # every other card would meet it too
                if isinstance(error, OSError) and error.filename:
                    return self.failed(CARD_FAILED(f"{error.strerror}. Check the file.", file=str(error.filename)))
                detail = redacted(str(error), self.process.root.options)
                if isinstance(error, FileNotFoundError) and not self.process.root.local:
                    return self.failed(CARD_FAILED(f"a file vanished after it was listed ({detail}). Run again."))
                if os.environ.get("PROFETL_DEBUG"):
                    raise
                cause = f"profetl could not make sense of it ({type(error).__name__}: {detail})"
                return self.failed(CARD_FAILED(f"{cause}. Try another form with --from, and please report this."))

    def failed(self, finding: Diagnostic, *, was_disturbed: bool = True) -> ReadResult:
        """The result of a process that could not be read: one failed card, and why."""
        cards = ProcessTables(Path())
        cards.attach_host_rows()
        cards.info = info_by_name(self.process)
        cards.info.status, cards.info.failure = "failed", str(finding)
        cards.report(finding)
        result = write_parts(self.process, cards, self.fingerprint, Path(), "")
        return msgspec.structs.replace(result, is_final=False, was_disturbed=was_disturbed)

    def _save(self, cards: ProcessTables, had_read_error: bool) -> ReadResult:
        place = f"{PARTS}/{self.fingerprint}"
        cards.end_stage()
        result = write_parts(self.process, cards, self.fingerprint, cards.scratch, f"{place}.parts", self.inline_bytes)
        if result.parts:
            self._send(cards.scratch, f"{place}.parts")
        if had_read_error:  # it may pass with no change to any file's size or time
            return msgspec.structs.replace(result, is_final=False, was_disturbed=True)
        (self.output / f"{place}{RESULT}").write(msgspec.msgpack.encode(result))  # last: it vouches for the parts
        return result

    def _send(self, folder: Path, path: str) -> None:
        if self.output.local:
            with drafts(self.output, self.scratch) as draft:  # a move from another disk is not done in one step
                (self.output / path).receive(Path(shutil.move(folder / path, draft)))
            return
        (self.output / path).upload(folder / path)
        if self.scratch and (folder / path).stat().st_size <= self.copy_bytes:
            local_copy(self.scratch, path).receive(folder / path)
