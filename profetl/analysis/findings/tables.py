"""The findings and the critical paths of all selected captures, as Arrow tables."""

from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from profetl.analysis.findings import verdict
from profetl.analysis.replay.path import PATH, critical_path
from profetl.analysis.scope import Scope, by_capture, opened
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

FINDINGS = pa.schema(
    [
        ("code", pa.string()),
        ("ranks", pa.list_(pa.int64())),
        ("saving_ns", pa.int64()),
        ("saving_ratio", pa.float64()),
        *((name, pa.string()) for name in ("message", "evidence", "action")),
        ("cards", pa.list_(pa.int64())),
        *((name, pa.int64()) for name in ("waiting_card", "step", "start_ns", "end_ns")),
    ]
)
_TOP = 8


def findings_of(scope: Scope) -> pa.Table:
    return pa.Table.from_pylist([asdict(finding) for finding in verdict(scope).findings], FINDINGS)


def ranked_path_of(scope: Scope) -> pa.Table:
    """The critical path, with each card's rank."""
    path = critical_path(scope)
    cards, ranks = (pa.array([card[key] for card in scope.cards], pa.int64()) for key in ("card", "rank"))
    return path.add_column(1, "rank", ranks.take(pc.index_in(path["card"], cards)))


_TABLES = {
    "findings": (findings_of, FINDINGS),
    "critical_path": (ranked_path_of, PATH.insert(1, pa.field("rank", pa.int64()))),
}


def findings_table(store: Store, selection: Selection) -> pa.Table:
    return named_tables(store, selection, ["findings"])["findings"]


def critical_path_table(store: Store, selection: Selection) -> pa.Table:
    return named_tables(store, selection, ["critical_path"])["critical_path"]


def named_tables(store: Store, selection: Selection, names: Sequence[str] = tuple(_TABLES)) -> dict[str, pa.Table]:
    """From one replay of each capture."""
    parts = {name: [_TABLES[name][1].insert(0, pa.field("capture", pa.string())).empty_table()] for name in names}
    for capture, part in by_capture(store, selection).items():
        with opened(store, part, _TOP) as scope:
            found = {name: _TABLES[name][0](scope) for name in names}
        for name, rows in found.items():
            parts[name].append(rows.add_column(0, "capture", pa.repeat(pa.scalar(capture, pa.string()), len(rows))))
    return {name: pa.concat_tables(tables) for name, tables in parts.items()}
