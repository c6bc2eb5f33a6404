"""Which rows of a table belong to a selection. Each rule is stated once, as SQL and as a mask side by side.

A table's rule follows from its columns:

- With `start_ns` and `dur_ns`, or with `ts_ns`, a row is kept whole if it reaches into a selected window.
- With `step`, `--steps` goes by that number, since one step's kernels may run during the next step.
- With neither, all rows of a selected card are kept.

The `selection` key of a table's file in `schemas/` declares the rest: the fields of `Rule` that have a default.
Timelines draw all that ran in the windows, whatever its step, so they ask only for `in_windows`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.dataset.card_row import CardRow
from profetl.dataset.selection import ALWAYS, EARLIEST, LATEST, Selection, Window

# For each kind of owner, the columns of `cards` that name the cards whose rows a selected card brings along.
_OWNER_KEYS = {"card": ("card",), "host": ("host_card",), "either": ("card", "host_card")}
_FEW_WINDOWS = 64


@dataclass(frozen=True)
class Rule:
    columns: tuple[str, ...]
    # A process's host rows are stored once, under its `host_card`. `either` is a table of host and device rows.
    owner: Literal["card", "host", "either"] = "card"
    # The columns of a start and an end, in place of `start_ns` and `dur_ns`. A null leaves that side open.
    lifetime: Sequence[str] = ()
    # A table, and the column that holds an id of it. The row is kept if that one is.
    follows: Sequence[str] = ()
    # Totals over the whole profile cannot be cut, so they are dropped when time is narrowed.
    covers_all_time: bool = False

    @property
    def time_columns(self) -> tuple[str, ...]:
        """The columns that `in_windows` reads."""
        for names in (tuple(self.lifetime), ("ts_ns",), ("start_ns", "dur_ns")):
            if names and set(names) <= set(self.columns):
                return names
        return ()

    def owners(self, card: CardRow) -> list[int]:
        """The cards under which this card's rows are stored, the host's first."""
        own, host = card["card"], card["host_card"] or card["card"]
        return list(dict.fromkeys({"card": [own], "host": [host], "either": [host, own]}[self.owner]))

    def selects_sql(self, selection: Selection, windows: Sequence[tuple[CardRow, Window]]) -> list[str]:
        """Conditions on the row `t` of a selected card. `windows` are the rows of the table `selection.windows`."""
        if not selection.narrows_time:
            return []
        if self.covers_all_time:
            return ["false"]
        if self.follows:
            table, column = self.follows
            return [f"EXISTS (SELECT 1 FROM {table} AS p WHERE p.card = t.card AND p.id = t.{column})"]
        conditions = []
        if self._goes_by_step(selection):
            conditions.append(" OR ".join(f"t.step BETWEEN {first} AND {last}" for first, last in selection.steps))
        if self._goes_by_time(selection):
            conditions.append(self._in_windows_sql(windows))
        return [f"({condition})" for condition in conditions]

    def selects(self, rows: pa.Table | pa.RecordBatch, selection: Selection, windows: Sequence[Window]) -> Mask:
        """The same as a mask. Rows that follow another table all pass: join them to that table's selected rows."""
        selected = np.full(len(rows), not (self.covers_all_time and selection.narrows_time))
        if self._goes_by_step(selection):
            step = ints(rows["step"])
            selected &= np.any([(first <= step) & (step <= last) for first, last in selection.steps], axis=0)
        if self._goes_by_time(selection):
            selected &= self.in_windows(rows, windows)
        return selected

    def _goes_by_step(self, selection: Selection) -> bool:
        return bool(selection.steps) and "step" in self.columns and not self.follows

    def _goes_by_time(self, selection: Selection) -> bool:
        return bool(self.time_columns) and (selection.time_ns is not None or not self._goes_by_step(selection))

    def _in_windows_sql(self, windows: Sequence[tuple[CardRow, Window]]) -> str:
        """Constants are checked in the scan, and skip row groups. A join on two inequalities takes 30 times as long."""
        start, *rest = (f"t.{name}" for name in self.time_columns)
        if self.lifetime:
            start, end = f"coalesce({start}, {EARLIEST})", f"coalesce({rest[0]}, {LATEST})"
        else:
            end = " + ".join([start, *rest])

        def reaches(first: int | str, last: int | str) -> str:
            return f"{start} < {last} AND greatest({end}, {start} + 1) > {first}"

        owners: dict[Window, set[int]] = defaultdict(set)
        for card, window in windows:
            owners[window].update(self.owners(card))
        if not owners:
            return "false"
        in_any = reaches(min(window.start_ns for window in owners), max(window.end_ns for window in owners))
        if len(owners) <= _FEW_WINDOWS:
            cases = [
                f"t.card IN ({', '.join(map(str, cards))}) AND {reaches(*window)}" for window, cards in owners.items()
            ]
        else:
            exists = "EXISTS (SELECT 1 FROM selection.windows AS w WHERE w.{} = t.card AND {})"
            cases = [exists.format(key, reaches("w.start_ns", "w.end_ns")) for key in _OWNER_KEYS[self.owner]]
        return f"{in_any} AND ({' OR '.join(cases)})"

    def in_windows(self, rows: pa.Table | pa.RecordBatch, windows: Sequence[Window]) -> Mask:
        """Which rows reach into a window. A row that lost its start is selected only when all time is."""
        if not self.time_columns or ALWAYS in windows:
            return np.ones(len(rows), np.bool_)
        first, *rest = (rows[name] for name in self.time_columns)
        if self.lifetime:
            return _overlapping(windows, ints(first, EARLIEST), ints(rest[0], LATEST))
        start = ints(first, 0)
        end = start + ints(rest[0], 0) if rest else start
        return _overlapping(windows, start, end) & mask(first.is_valid())


@cache
def rule(table: str) -> Rule:
    spec = schema.table(table)
    return Rule(tuple(spec.arrow.names), **spec.selection)


def _overlapping(windows: Sequence[Window], start: Ints, end: Ints) -> Mask:
    """The windows are sorted and disjoint. An instant counts as one nanosecond."""
    starts, ends = np.array(windows, np.int64).reshape(-1, 2).T
    first_not_over = np.searchsorted(ends, start, "right")
    return np.asarray(np.append(starts, LATEST)[first_not_over] < np.maximum(end, start + 1), np.bool_)
