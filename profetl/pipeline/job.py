"""What to convert, and how. The command line, the pipeline file and the Python API all come down to a `Job`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from profetl import writers
from profetl.diagnostics import valid_text
from profetl.errors import UsageError
from profetl.inputs.discover import InputSpec
from profetl.storage.location import Location

OUTPUTS = writers.names()
DEFAULT_OUTPUTS = ("parquet", "sqlite", "perfetto")
FROM = ("auto", "raw", "db", "text")
ALIGN = ("auto", "start", "none")


@dataclass(frozen=True)
class Beam:
    runner: str = "FnApiRunner"
    options: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Watch:
    poll_s: float = 10
    wait_s: float = 300


@dataclass(frozen=True)
class Job:
    inputs: tuple[InputSpec, ...]
    output: Location
    to: tuple[str, ...] = DEFAULT_OUTPUTS
    form: str = "auto"
    align: str = "auto"
    offsets_ns: dict[str, int] = field(default_factory=dict)
    step_marker: str | None = None
    workers: int | None = None
    scratch: str | None = None
    strict: bool = False
    beam: Beam | None = None
    watch: Watch = field(default_factory=Watch)
    is_window: bool = False  # one of a watched job's, so an offset may be meant for a card of another

    def __post_init__(self) -> None:
        check_choices("--to", self.to, OUTPUTS)
        check_choices("--from", [self.form], FROM)
        check_choices("--align", [self.align], ALIGN)
        if not self.inputs:
            raise UsageError("there are no inputs. Name at least one file or folder.")
        for source in self.inputs:
            if self.output.relative(source.location) is not None:
                raise UsageError(f"{source.location}: this input lies in the output folder. Choose another output.")
        if self.scratch and "://" in self.scratch:
            raise UsageError("--scratch: expected a local folder, not a URL.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers {self.workers}: expected 1 or more.")
        for card, offset in self.offsets_ns.items():
            if not isinstance(offset, int) or abs(offset) >= 2**62:
                raise UsageError(f"the offset of {card} is {offset}: expected whole nanoseconds, within 146 years.")
        try:
            re.compile(self.step_marker or "")
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise UsageError(f"--step-marker {self.step_marker}: this is no regular expression ({error}).") from None

    def settings(self) -> dict[str, Any]:
        """For the manifest, so with no secrets."""
        return {
            "inputs": [valid_text(str(source.location)) for source in self.inputs],
            "to": list(self.to),
            "from": self.form,
            "align": self.align,
            "offsets_ns": self.offsets_ns,
            "step_marker": self.step_marker,
        }


def names(listed: str | Iterable[str]) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    return tuple(name.strip() for name in (listed.split(",") if isinstance(listed, str) else listed) if name.strip())


def check_choices(flag: str, values: Iterable[str], choices: tuple[str, ...]) -> None:
    for value in values:
        if value not in choices:
            raise UsageError(f"{flag} {value}: expected one of {', '.join(choices)}.")
