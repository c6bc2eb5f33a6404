"""A launch's timeline, from the first whole one of its three copies."""

from collections.abc import Iterator
from dataclasses import dataclass

from profetl.dataset.process_tables import ProcessTables
from profetl.inputs.process import InputFile
from profetl.readers.operator.launches import Launch, has_loss, surviving
from profetl.readers.operator.trace import Trace
from profetl.readers.operator.views import Views


@dataclass(frozen=True)
class _Piece:
    file: InputFile
    core: str | None = None
    span: tuple[int, int] | None = None


def add_timeline(launch: Launch, views: Views, *, is_simulated: bool) -> None:
    tried: list[ProcessTables] = []
    for pieces in filter(None, _copies(launch, views)):
        tried.append(found := ProcessTables(launch.cards.scratch))
        for piece in pieces:
            trace = Trace(launch, piece.file, piece.core, found.report, is_simulated=is_simulated)
            with surviving(found.report):
                trace.read(piece.span)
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


def _copies(launch: Launch, views: Views) -> Iterator[list[_Piece]]:
    """The trace of all cores, the same as a block, and a trace for each core."""
    traces = [_Piece(file, launch.core_of(file)) for file in launch.of_kind("simulator_trace")]
    yield [piece for piece in traces if piece.core is None]
    yield [_Piece(file, span=(block.start, block.end)) for file, block in views.of("trace")]
    yield [piece for piece in traces if piece.core]


def _size(found: ProcessTables) -> int:
    return sum(map(found.rows, ("instructions", "events", "counters")))


def _is_damaged(found: ProcessTables) -> bool:
    return has_loss(found.diagnostics) or any(finding.code == "json.unclosed" for finding in found.diagnostics)
