"""The stage across cards: captures, clock offsets and the cluster tables."""

from collections.abc import Mapping

import pyarrow as pa

from profetl import schema
from profetl.diagnostics import Diagnostics


def align(
    tables: Mapping[str, pa.Table], method: str, offsets_ns: Mapping[str, int], diagnostics: Diagnostics
) -> dict[str, pa.Table]:
    """From every card's `dataset.summary.SUMMARISED` tables, the `ACROSS_CARDS` tables other than `diagnostics`.

    Instants are in recorded time, in and out: publishing subtracts `cards.offset_ns`. Only `captures` is aligned.
    """
    cards = tables["cards"].to_pylist()
    for card in cards:
        card |= {"capture": card["capture"] or "capture", "offset_ns": offsets_ns.get(str(card["rank"]), 0)}
    captures = [{"capture": name} for name in dict.fromkeys(card["capture"] for card in cards)]
    return {
        **{name: tables[name] for name in ("comm_groups", "comm_links", "comm_link_samples")},
        "cards": pa.Table.from_pylist(cards, schema.table("cards").arrow),
        "captures": pa.Table.from_pylist(captures, schema.table("captures").arrow),
    }
