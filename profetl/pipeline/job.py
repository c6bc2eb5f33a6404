"""What to convert, and how. The command line, the pipeline file and the Python API all come down to a `Job`."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from profetl import readers, writers
from profetl.dataset.card_info import CardInfo
from profetl.diagnostics import valid_text
from profetl.errors import UsageError
from profetl.inputs.discover import InputSpec
from profetl.storage.location import Location

OUTPUTS = writers.names()
DEFAULT_OUTPUTS = ("parquet", "sqlite", "perfetto")
FROM = readers.choices()
ALIGN = ("auto", "start", "none")


Text = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, Meta(gt=0, le=10**7)]


class BeamSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A Beam runner, and the pipeline options that are passed to it."""

    runner: Text = "FnApiRunner"
    options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"BeamSettings(runner={self.runner!r})"  # the options may hold secrets


class WatchSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How often `profetl watch` looks, and how long it waits for a window that has stopped changing."""

    poll_s: Seconds = 10
    wait_s: Seconds = 300


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename={"form": "from"}):
    """What a job and a pipeline file spell alike. A field added here is also a key of the file."""

    form: Annotated[str, Meta(extra_json_schema={"enum": list(FROM)})] = "auto"
    step_marker: str | None = None
    comm_kernels: str | None = None
    infer_steps: bool = False
    peak_tflops: float | None = None
    memory_bandwidth: float | None = None  # GB/s
    workers: Annotated[int, Meta(ge=1)] | None = None
    scratch: Text | None = None
    strict: bool = False
    keep: bool = False
    watch: WatchSettings = msgspec.field(default_factory=WatchSettings)


class Job(Settings, frozen=True):
    """The settings, and what a pipeline file can spell in several ways, resolved to one."""

    inputs: tuple[InputSpec, ...]
    output: Location
    to: tuple[str, ...] = DEFAULT_OUTPUTS
    align: str = "auto"
    offsets_ns: dict[str, int] = {}
    beam: BeamSettings | None = None
    is_window: bool = False  # `watch` converts one window at a time, so an offset may name a card that is not here

    def __post_init__(self) -> None:
        check_choices("--to", self.to, OUTPUTS)
        check_choices("--from", [self.form], FROM)
        if self.form != readers.AUTO:
            readers.named(self.form)  # a broken plug-in says why
        check_choices("--align", [self.align], ALIGN)
        if not self.inputs:
            raise UsageError("there are no inputs. Name at least one file or folder.")
        for spec in self.inputs:
            if self.output.relative(spec.location) is not None:
                raise UsageError(f"{spec.location}: this input lies in the output folder. Choose another output.")
        if self.scratch and "://" in self.scratch:
            raise UsageError("--scratch: expected a local folder, not a URL.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers {self.workers}: expected 1 or more.")
        for card, offset in self.offsets_ns.items():
            if not isinstance(offset, int) or abs(offset) >= 2**62:
                raise UsageError(f"the offset of {card} is {offset}: expected whole nanoseconds, within 146 years.")
        # The ranges hold every chip, and catch a figure in another unit.
        if self.peak_tflops is not None and not 1 <= self.peak_tflops <= 10**5:
            raise UsageError(f"--peak-tflops {self.peak_tflops:g}: expected TFLOP/s, such as 294.9.")
        if self.memory_bandwidth is not None and not 10 <= self.memory_bandwidth <= 10**5:
            raise UsageError(f"--memory-bandwidth {self.memory_bandwidth:g}: expected GB/s, such as 1600.")
        for flag, pattern in (("--step-marker", self.step_marker), ("--comm-kernels", self.comm_kernels)):
            try:
                re.compile(pattern or "")
            except (re.error, OverflowError, RecursionError, ValueError) as error:
                raise UsageError(f"{flag} {pattern}: this is no regular expression ({error}).") from None

    def peaks(self) -> CardInfo:
        """What the user says of every card's chip."""
        return CardInfo(
            peak_flops_per_s=self.peak_tflops and self.peak_tflops * 1e12,
            memory_bytes_per_s=self.memory_bandwidth and self.memory_bandwidth * 1e9,
        )

    def settings(self) -> dict[str, Any]:
        """For the manifest, so with no secrets."""
        return {
            "inputs": [valid_text(str(spec.location)) for spec in self.inputs],
            "to": list(self.to),
            "from": self.form,
            "align": self.align,
            "offsets_ns": self.offsets_ns,
            "step_marker": self.step_marker,
            "comm_kernels": self.comm_kernels,
            "infer_steps": self.infer_steps,
            "peak_tflops": self.peak_tflops,
            "memory_bandwidth": self.memory_bandwidth,
        }


def names(listed: str | Iterable[str]) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    return tuple(name.strip() for name in (listed.split(",") if isinstance(listed, str) else listed) if name.strip())


def check_choices(flag: str, values: Iterable[str], choices: tuple[str, ...]) -> None:
    for value in values:
        if value not in choices:
            raise UsageError(f"{flag} {value}: expected one of {', '.join(choices)}.")
