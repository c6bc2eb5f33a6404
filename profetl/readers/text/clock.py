"""Exports of 2023 count from the host's boot. A `*_info` file beside them pairs that clock with wall time."""

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend.anchors import ClockAnchor
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.inputs.staging import Inputs

MONOTONIC = Code(
    "text.monotonic_clock",
    "warning",
    "An export's times count from the host's boot, and no `end_info` or `start_info` file ties them to wall time.",
    "Supply the whole `PROF_*` folder, or align the cards with `--align start`.",
)

_EARLIEST_UNIX_NS = 10**18  # 2001; no host has been up for 31 years


class BootClock:
    def __init__(self, inputs: Inputs, cards: ProcessTables) -> None:
        self._inputs, self._cards = inputs, cards
        self.is_monotonic: bool | None = None
        self._shift: int | None = None

    def observe(self, latest: int | None) -> None:
        """The first file with times decides for all."""
        if self.is_monotonic is None and latest is not None and latest > 0:
            self.is_monotonic = latest < _EARLIEST_UNIX_NS
            self._shift = self._boot_time() if self.is_monotonic else None

    def wall(self, instants: pa.Array) -> pa.Array:
        if self.is_monotonic is None:
            self.observe(pc.max(instants).as_py())
        return pc.add(instants, self._shift) if self._shift else instants

    def on_wall(self, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with those of the table's instants that it has on wall time."""
        for name in schema.table(table).instants:
            if (at := batch.schema.get_field_index(name)) >= 0:
                batch = batch.set_column(at, name, self.wall(batch[name]))
        return batch

    def describe(self) -> None:
        if self.is_monotonic and self._shift is None:
            self._cards.info.clock = "monotonic"
            self._cards.report(MONOTONIC("times count from the host's boot, not from 1970"))
        elif self.is_monotonic is not None:
            self._cards.info.clock = "unix"

    def _boot_time(self) -> int | None:
        for kind in ("end_info", "start_info"):
            for file in self._inputs.of_kind(kind):
                try:
                    anchor = ClockAnchor.parse(kind, self._inputs.json(file))
                except InputError:
                    continue
                if anchor and anchor.boot_ns > 0:
                    return anchor.boot_ns
        return None
