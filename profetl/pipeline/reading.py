"""The stage that runs once per process: read, derive, and leave parts under the output's `.work`."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from profetl import __version__, schema
from profetl.dataset.packing import WORK, drafts
from profetl.dataset.summary import Summary
from profetl.derive import derive
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.intake.cards import Cards
from profetl.intake.inputs import Inputs
from profetl.intake.process import FORMS, Process
from profetl.pipeline.parts import write_parts
from profetl.readers.forms import read_process
from profetl.readers.identity import identify
from profetl.storage.location import Location, send_folder

CARD_FAILED = Code(
    "card.failed",
    "error",
    "Nothing could be read of a card. The message gives the cause.",
    "Follow the message. The other cards are published, and the next run tries this one again.",
)
SUMMARY = "summary.msgpack"


@dataclass(frozen=True)
class ReadTask:
    process: Process
    output: Location
    form: str = "auto"
    step_marker: str | None = None
    scratch: str | None = None

    @property
    def fingerprint(self) -> str:
        """Changes whenever reading again could give other rows."""
        process = self.process
        facts = (__version__, schema.VERSION, self.form, self.step_marker)
        facts_of_input = (process.name, process.source, sorted(process.given.items()), process.files)
        return hashlib.sha256(repr((facts, facts_of_input)).encode(errors="replace")).hexdigest()[:24]

    def __call__(self) -> Summary:
        with tempfile.TemporaryDirectory(prefix="profetl-", dir=self.scratch) as scratch:
            inputs = Inputs(self.process, Path(scratch))
            try:
                cards = read_process(inputs, Path(scratch), next((f for f in FORMS if f == self.form), None))
                identify(inputs, cards)
                derive(cards, self.step_marker)
            except InputError as error:
                return self.failed(CARD_FAILED(f"{error.cause}. {error.remedy}", file=error.file))
            except Exception as error:
                if os.environ.get("PROFETL_DEBUG"):
                    raise
                return self.failed(CARD_FAILED(f"{type(error).__name__}: {error}"))
            return self._save(cards)

    def failed(self, finding: Diagnostic) -> Summary:
        """The summary of a process that could not be read: one failed card, and why."""
        cards = Cards(Path())
        cards.settle()
        cards.facts |= self.process.given | {"status": "failed", "failure": str(finding)}
        cards.report(finding)
        return msgspec.structs.replace(write_parts(self.process, cards, self.fingerprint, Path(), ""), is_final=False)

    def _save(self, cards: Cards) -> Summary:
        place = f"{WORK}/parts/{self.fingerprint}"
        with drafts(self.output, self.scratch) as folder:
            summary = write_parts(self.process, cards, self.fingerprint, Path(folder), place)
            send_folder(Path(folder), self.output / place)
        (self.output / place / SUMMARY).write(msgspec.msgpack.encode(summary))  # last: it vouches for the parts
        return summary
