"""Findings about the data: whatever was skipped, repaired or assumed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Code:
    """A kind of finding. Declare it at module level beside its use; the manual's list is made from these."""

    name: str
    severity: Severity
    cause: str
    remedy: str

    def __call__(
        self, message: str, *, file: str | None = None, count: int = 1, card: int | None = None
    ) -> "Diagnostic":
        return Diagnostic(self.severity, self.name, valid_text(message), file and valid_text(file), int(count), card)


def valid_text(text: str) -> str:
    """A file name that is not UTF-8 reaches Python with surrogates, which no output format takes."""
    return text.encode(errors="backslashreplace").decode()


class Diagnostic(msgspec.Struct, frozen=True):
    """A row of the `diagnostics` table."""

    severity: Severity
    code: str
    message: str
    file: str | None = None
    count: int = 1
    card: int | None = None

    def __str__(self) -> str:
        where = f"{self.file}: " if self.file else ""
        return where + self.message + (f" (count: {self.count:,})" if self.count > 1 else "")


class Diagnostics:
    """Collects findings, counting repeats of one message in one row."""

    def __init__(self) -> None:
        self._counts: dict[Diagnostic, int] = {}

    def add(self, finding: Diagnostic) -> None:
        if finding.count:
            key = msgspec.structs.replace(finding, count=0)
            self._counts[key] = self._counts.get(key, 0) + finding.count

    def extend(self, findings: Iterable[Diagnostic]) -> None:
        for finding in findings:
            self.add(finding)

    def __iter__(self) -> Iterator[Diagnostic]:
        return (msgspec.structs.replace(finding, count=count) for finding, count in self._counts.items())
