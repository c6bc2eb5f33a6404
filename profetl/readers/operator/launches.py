"""Which files belong to one launch of one operator: `[device<N>/][<operator>/<launch>/]`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code, Diagnostic, valid_text
from profetl.errors import InputError
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs

UNREADABLE = Code(
    "operator.unreadable",
    "error",
    "A file of an operator profile, or a block of its `visualize_data.bin`, is cut off or damaged.",
    "Copy the folder again. Everything else in it was kept.",
)
PASSED_OVER = Code(
    "operator.passed_over",
    "warning",
    "A file of an operator profile is damaged or has a newer twin, so another copy of its data was read.",
    "Nothing.",
)

Report = Callable[[Diagnostic], None]

_INSIDE = re.compile(r"(^|/)(simulator|dump|core\d+\.\w+)(/.*)?$")
_PLACE = re.compile(r"^(?:device_?(\d{1,4})(?:/|$))?(.*?)(?:/(\d{1,9}))?$", re.DOTALL)
_CORE = re.compile(r"core\d+\.[a-z]+core\d*")
_STAMP = re.compile(r"_\d{8,}(?=\.\w+$)")


@dataclass
class Launch:
    """One run of one operator, with its files. `number` counts the operator's runs on the device."""

    inputs: Inputs
    cards: ProcessTables
    files: list[InputFile]
    device: int | None
    operator: str | None
    number: int

    @property
    def card(self) -> CardTables:
        return self.cards.device(self.device)

    @property
    def key(self) -> dict[str, Any]:
        """The columns that name it."""
        return {"operator": self.operator, "launch": self.number}

    def of_kind(self, kind: str) -> list[InputFile]:
        return [file for file in self.files if file.kind == kind]

    def core_of(self, file: InputFile) -> str | None:
        found = _CORE.findall(f"{self.inputs.process.root.name}/{file.path}")
        return found[-1] if found else None

    def pass_over(self, findings: Iterable[Diagnostic]) -> None:
        """Report damage that cost nothing."""
        for finding in findings:
            if finding.severity == "error":
                message = f"{finding.message.rstrip('.')}. Another copy of its data was read instead."
                self.cards.report(PASSED_OVER(message, file=finding.file))


def find_launches(inputs: Inputs, cards: ProcessTables) -> Iterator[Launch]:
    folders: dict[str, dict[str, InputFile]] = defaultdict(dict)
    for file in inputs.process.files:  # in natural order, so a later stamp comes later
        if file.form == "operator":
            files = folders[_INSIDE.sub("", file.folder)]
            name = f"{file.folder}/{_STAMP.sub('', file.name)}"
            if name in files:
                cards.report(PASSED_OVER(f"{file.name} was read instead", file=files[name].path))
            files[name] = file
    for folder, files in folders.items():
        device, operator, number = _PLACE.findall(valid_text(folder))[0]
        inputs.prefetch(file for file in files.values() if file.kind != "simulator_trace")
        yield Launch(
            inputs,
            cards,
            list(files.values()),
            device=int(device) if device else None,
            operator=operator or None,
            number=int(number or 0),
        )


@contextmanager
def surviving(report: Report) -> Iterator[None]:
    """A file that cannot be used costs only itself."""
    try:
        yield
    except InputError as error:
        report(UNREADABLE(f"{error.cause}. {error.remedy}", file=error.file))


def has_loss(findings: Iterable[Diagnostic]) -> bool:
    return any(finding.severity == "error" for finding in findings)
