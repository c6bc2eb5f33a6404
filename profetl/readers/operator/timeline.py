"""A launch's timeline, from the first whole one of its three copies."""

from collections.abc import Iterator
from dataclasses import dataclass

from profetl.dataset.process_tables import ProcessTables
from profetl.inputs.process import InputFile
from profetl.readers.operator.launches import Launch, has_loss, surviving
from profetl.readers.operator.trace import Trace
from profetl.readers.operator.views import Views


@dataclass(frozen=True)
class _TraceFile:
    file: InputFile
    core: str | None = None
    span: tuple[int, int] | None = None  # the bytes of a block, if it is not the whole file


def add_timeline(launch: Launch, views: Views, *, is_simulated: bool) -> None:
    tried: list[ProcessTables] = []
    for parts in filter(None, _copies(launch, views)):
        found = ProcessTables(launch.cards.scratch)  # apart from the card, until it is known which copy is best
        tried.append(found)
        for part in parts:
            trace = Trace(launch, part.file, part.core, found.report, is_simulated=is_simulated)
            with surviving(found.report):
                trace.read(part.span)
            found.host.absorb(trace.finish())
            found.bound_memory()
        if _size(found) and not _is_damaged(found):
            break
    if not tried:
        return
    # The cores' own traces look whole even when some were not copied, so the fullest copy wins.
    best = max(tried, key=lambda found: (found.rows("instructions"), not _is_damaged(found), _size(found)))
    for found in tried:
        if found is best:
            launch.cards.diagnostics.extend(found.diagnostics)
        else:
            launch.pass_over(found.diagnostics)
    if _size(best):
        launch.card.absorb(best.host)
        launch.cards.bound_memory()
        launch.card.info.clock = "simulated" if best.rows("instructions") else "monotonic"


def _copies(launch: Launch, views: Views) -> Iterator[list[_TraceFile]]:
    """The trace of all cores, the same as a block, and a trace for each core."""
    traces = [_TraceFile(file, launch.core_of(file)) for file in launch.of_kind("simulator_trace")]
    yield [part for part in traces if part.core is None]
    yield [_TraceFile(file, span=(block.start, block.end)) for file, block in views.of("trace")]
    yield [part for part in traces if part.core]


def _size(found: ProcessTables) -> int:
    return sum(map(found.rows, ("instructions", "events", "counters")))


def _is_damaged(found: ProcessTables) -> bool:
    return has_loss(found.diagnostics) or any(finding.code == "json.unclosed" for finding in found.diagnostics)
