"""Reading one rank of a merged trace, as if it were that rank's own trace."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from profetl import resources
from profetl.columns.arrays import ints
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.formats import encoding
from profetl.formats.json.scanner import Objects
from profetl.readers.text import merged
from profetl.readers.text.trace.events import ClassifiedEvents, classify_events
from profetl.readers.text.trace.lanes import Lanes

MIXED_RANKS = Code(
    "trace.mixed_ranks",
    "error",
    "A trace holds several ranks that were read as one process, so its steps, links and totals mix them.",
    "Convert the ranks' own traces. If it has one rank's name or folder, move it out and call it `merged.json`.",
)


class OneRank:
    def __init__(self, path: Path, name: str) -> None:
        ranks = merged.ranks_in(merged.named_layers(encoding.blocks(path, resources.current().chunk_bytes)))
        self._name, self._own = name, ranks.get(name, set())
        self._named = set().union(*ranks.values())
        self._is_first = name == next(iter(ranks), name)

    def classify(self, events: Objects, wanted: Collection[str]) -> ClassifiedEvents:
        pids = events.labels("pid")
        is_own = np.array([self._owns(pid.removesuffix(".0")) for pid in [*pids.dictionary.to_pylist(), ""]])
        chosen = is_own[ints(pids.indices)]
        if not chosen.any():
            return ClassifiedEvents(0, [])
        found = classify_events(events.where(chosen), wanted)
        found.lanes = [(merged.plain_pid(pid), tid) for pid, tid in found.lanes]
        found.metadata = [
            (lane, key, merged.plain_name(value) if key == "process_name" else value)
            for lane, key, value in found.metadata
        ]
        return found

    def describe(self, cards: ProcessTables, file: str) -> None:
        if merged.SHARED in self._name:
            cards.report(MIXED_RANKS(f"ranks {self._name} have the same pids, and cannot be told apart", file=file))
        elif (rank := merged.rank_number(self._name)) is not None:
            cards.info.rank, cards.info.rank_source = rank, "merged trace"

    def _owns(self, pid: str) -> bool:
        """A layer with no name and no tag goes to the first rank, so that it is read once."""
        if pid in self._named:
            return pid in self._own
        return self._is_first if merged.plain_pid(pid) == pid else pid.startswith(f"[{self._name}] ")


def report_unsplit(lanes: Lanes, cards: ProcessTables, file: str) -> None:
    """For a merged trace that discovery did not search, or whose layers it could not give to their ranks."""
    named = {(it.layer.pid, it.layer.name) for it in lanes.all if "process_name" in it.layer.metadata}
    frameworks = {pid for pid, name in named if name == "Python"}
    if (count := max(len(merged.ranks_in(sorted(named))), len(frameworks))) > 1:
        cards.report(MIXED_RANKS(f"it holds the layers of {count} processes, which were read as one", file=file))
