"""The findings and the critical paths of all selected captures, as Arrow tables."""

from collections.abc import Callable
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from profetl.analysis.findings import Judged, judge, verdict_of
from profetl.analysis.replay.model import Model, over_chunks
from profetl.analysis.replay.path import PATH, critical_path
from profetl.analysis.scope import by_capture, opened
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

FINDINGS = pa.schema(
    [
        ("capture", pa.string()),
        ("code", pa.string()),
        ("ranks", pa.list_(pa.int64())),
        ("saving_ns", pa.int64()),
        ("saving_ratio", pa.float64()),
        *((name, pa.string()) for name in ("message", "evidence", "action")),
        ("cards", pa.list_(pa.int64())),
        *((name, pa.int64()) for name in ("waiting_card", "step", "start_ns", "end_ns")),
    ]
)
RANKED_PATH = PATH.insert(1, pa.field("rank", pa.int64())).insert(0, pa.field("capture", pa.string()))
_TOP = 8


def findings_table(store: Store, selection: Selection, take_path: Callable[[pa.Table], None] | None = None) -> pa.Table:
    """`take_path` is given the critical path from the same replay, chunk by chunk."""

    def measure(model: Model) -> Judged:
        if take_path:
            take_path(_ranked_path(model))
        return judge(model)

    rows = []
    for capture, part in by_capture(store, selection).items():
        with opened(store, part, _TOP) as scope:
            findings = verdict_of(list(over_chunks(scope, measure))).findings
        rows += [{"capture": capture} | asdict(finding) for finding in findings]
    return pa.Table.from_pylist(rows, FINDINGS)


def critical_path_table(store: Store, selection: Selection) -> pa.Table:
    parts = [RANKED_PATH.empty_table()]
    for part in by_capture(store, selection).values():
        with opened(store, part, _TOP) as scope:
            parts += over_chunks(scope, _ranked_path)
    return pa.concat_tables(parts)


def _ranked_path(model: Model) -> pa.Table:
    path, cards = critical_path(model), model.scope.cards
    ids, ranks = (pa.array([card[key] for card in cards], pa.int64()) for key in ("card", "rank"))
    path = path.add_column(1, "rank", ranks.take(pc.index_in(path["card"], ids)))
    return path.add_column(0, "capture", pa.repeat(pa.scalar(cards[0]["capture"], pa.string()), len(path)))
