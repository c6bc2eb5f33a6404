"""The stage across cards: captures, clock offsets and the cluster tables. `docs/alignment.md` explains the method.

    ops         every card's collectives as columns, in lanes: one card's collectives of one group and style
    captures    which cards ran together; `names` names them
    groups      the members of each communication group, and the ranks that are absent
    pairing     how far apart the clocks of two lanes are; `search` if their order differs, `drift` fits the line
    clocks      from those differences to one offset per card, through `graph`
    offsets     which offset is published, and why
    arrivals    which collectives of different cards are one, and who came last; `sends` pairs sends and receives

An anchor is a pair of collectives, on two cards, that are known to be the same one.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.align.arrivals import arrival_rows, find_arrivals, report_assumptions
from profetl.align.captures import Card, find_captures, span_of
from profetl.align.clocks import estimate
from profetl.align.groups import Groups, as_ranges
from profetl.align.names import name_captures
from profetl.align.offsets import Alignment, Offsets, given_offsets, reference_of
from profetl.align.ops import Ops, read_ops
from profetl.align.pairing import Pairing
from profetl.align.sends import match_sends
from profetl.columns.arrays import Ints
from profetl.columns.joins import combined_key
from profetl.dataset.packed_collectives import PackedCollectives, pack_by_card
from profetl.dataset.titles import titles_of
from profetl.diagnostics import Code, Diagnostics

RANKS_MISSING = Code(
    "capture.ranks_missing",
    "warning",
    "The world size or the communication groups imply ranks that the input lacks.",
    "Add their folders to the inputs. Until then, offsets and verdicts hold among the cards present.",
)
RANK_REPEATED = Code(
    "capture.rank_repeated",
    "warning",
    "Two processes of one capture claim the same rank. Both were kept.",
    "Remove the copy, or give each its `rank` or `capture` in the pipeline file.",
)
NO_RANK = Code(
    "capture.no_rank",
    "info",
    "A card that ran with others has no rank in any file or folder name. It was kept, with a null rank.",
    "Give `rank` for this input in the pipeline file.",
)

_BULKY = ("settings", "collect_with", "metadata", "extra")


def align(
    tables: Mapping[str, pa.Table],
    method: str,
    offsets_ns: Mapping[str, int],
    diagnostics: Diagnostics,
    *,
    subjects: Mapping[str, str] | None = None,
    spare_offsets: bool = False,
) -> dict[str, pa.Table]:
    """From every card's `read_result.SUMMARISED` tables, the `ACROSS_CARDS` tables but `diagnostics` and `stragglers`.

    Instants are in recorded time, in and out: publishing subtracts `cards.offset_ns`. Only `captures` is aligned.
    `subjects` says what the cards of each form are profiles of, as `Manifest.subjects` does; by default, of a job.
    With `spare_offsets`, an offset that matches no card is a warning rather than a usage error.
    If `collectives` come packed, `collective_arrivals` is an iterator over runs of rows, so that neither is held whole.
    """
    collectives = tables["collectives"]
    if not (is_streamed := isinstance(collectives, PackedCollectives)):
        collectives = PackedCollectives(pack_by_card(collectives))
    table = tables["cards"].sort_by([(name, "ascending") for name in ("rank", "host", "device", "name")])
    cards: list[Card] = table.drop_columns(list(_BULKY)).to_pylist()
    for card in cards:
        card["subject"] = (subjects or {}).get(card["form"] or "", "job")
    ids = table["card"].combine_chunks()
    ops = read_ops(collectives, ids)
    captures = _named_captures(cards, ops, diagnostics)
    _mark_host_only(cards, captures, tables["steps"], collectives)
    given = given_offsets(cards, offsets_ns, diagnostics if spare_offsets else None)
    capture = np.empty(len(cards), np.int64)
    for number, members in enumerate(captures):
        capture[members] = number

    groups = Groups(cards, ops, tables["comm_groups"], tables["comm_links"])
    match_group = _match_groups(ops, capture, groups)
    pairing = Pairing(ops, match_group, len(cards))
    clocks = estimate(ops, pairing.measurements, len(cards))
    offsets = Offsets(cards, ops, pairing, clocks, diagnostics)
    offsets.report_shifts()
    rows = []
    alignments: dict[int, Alignment] = {}  # by the card's position
    titles = titles_of(cards)
    for members in captures:
        reference = reference_of(cards, members)
        alignments |= {at: offsets.choose(at, reference, method, given) for at in members}
        title = titles[cards[members[0]]["capture"] or ""]
        own, chosen_for = [cards[at] for at in members], [alignments[at] for at in members]
        row = _capture_row(own, chosen_for, groups, diagnostics, title if len(titles) > 1 else None) | {"title": title}
        rows.append(row | {"reference_card": None if reference is None else cards[reference]["card"]})

    transfers = match_sends(cards, ops, match_group, clocks, groups, diagnostics)
    arrivals = find_arrivals(ops, match_group, clocks, transfers)
    report_assumptions(arrivals, ops, cards, diagnostics)
    runs = arrival_rows(arrivals, ops, clocks, table, capture)

    chosen = {name: [getattr(alignments[at], name) for at in range(len(cards))] for name in Alignment._fields}
    for name, values in (chosen | {"capture": [card["capture"] for card in cards]}).items():
        column = pa.array(values, table.schema.field(name).type)
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return {
        "captures": pa.Table.from_pylist(rows, schema.table("captures").arrow),
        "cards": table.take(np.argsort(capture, kind="stable")),
        "collective_arrivals": runs if is_streamed else pa.concat_tables(runs),
        "comm_groups": groups.table(),
        "comm_links": groups.with_global_ranks(tables["comm_links"]),
        "comm_link_samples": groups.with_global_ranks(tables["comm_link_samples"]),
    }


def _named_captures(cards: list[Card], ops: Ops, diagnostics: Diagnostics) -> list[list[int]]:
    """In order of time. Sets each card's `capture`."""

    def start(members: list[int]) -> tuple[bool, int, str]:
        name = cards[members[0]]["name"]
        for at in members:
            if span := span_of(cards[at]):
                return False, span[0], name
        return True, 0, name  # captures without times come last

    captures = sorted(find_captures(cards, ops), key=start)
    names = name_captures([[cards[at] for at in members] for members in captures], diagnostics)
    for name, members in zip(names, captures, strict=True):
        for at in members:
            cards[at]["capture"] = name
    return captures


def _mark_host_only(
    cards: list[Card], captures: list[list[int]], steps: pa.Table, collectives: PackedCollectives
) -> None:
    """Beside cards with devices, one with none is no rank, whatever its files say: it may be a rank's data loader."""
    working = {*steps.filter(steps["computing_ns"].is_valid())["card"].unique().to_pylist(), *collectives.rows}
    for members in captures:
        lacking = {at for at in members if cards[at]["device"] is None and cards[at]["card"] not in working}
        for at in members:
            cards[at]["is_host_only"] = at in lacking and len(lacking) < len(members) and cards[at]["status"] == "ok"


def _match_groups(ops: Ops, capture: Ints, groups: Groups) -> Ints:
    """A number per lane, equal for those that may hold the same collectives: of one capture, group and style.

    It is -1 in a group of one rank, whose collectives say nothing about other cards.
    """
    card, group = ops.lane_card, ops.lane_group
    known = (groups.find(at, ops.group_names[code]) for at, code in zip(card.tolist(), group.tolist(), strict=True))
    is_alone = np.array([bool(found and found.size == 1) for found in known], np.bool_)
    return np.where(is_alone, -1, combined_key(capture[card], group, ops.lane_style))


def _capture_row(
    cards: list[Card], alignments: list[Alignment], groups: Groups, diagnostics: Diagnostics, title: str | None
) -> dict[str, Any]:
    name = cards[0]["capture"]
    expected = groups.expected[name]
    on_devices = [card for card in cards if not card["is_host_only"]]
    missing = _check_ranks(on_devices, expected, diagnostics, title)
    starts, ends = [], []
    for card, alignment in zip(cards, alignments, strict=True):
        if card["start_ns"] is not None:
            starts.append(card["start_ns"] - alignment.offset_ns)
            ends.append((card["end_ns"] or card["start_ns"]) - alignment.offset_ns)
    return {
        "capture": name,
        "cards_present": len(on_devices),
        "cards_expected": expected,
        "missing_ranks": json.dumps(missing, separators=(",", ":")),
        "start_ns": min(starts, default=None),
        "dur_ns": max(ends) - min(starts) if starts else None,
    }


def _check_ranks(cards: list[Card], expected: int | None, diagnostics: Diagnostics, title: str | None) -> list[int]:
    """Report a capture's unknown, repeated and missing ranks. Returns the ranks that are known to be missing."""
    by_rank = defaultdict(list)
    for card in cards:
        by_rank[card["rank"]].append(card)
    # A card that only holds the host rows of other cards needs no rank.
    hosts_of_others = {card["host_card"] for card in cards if card["host_card"] != card["card"]}
    unranked = [c for c in by_rank.pop(None, []) if c["device"] is not None or c["card"] not in hosts_of_others]
    has_several_processes = len({card["host_card"] for card in cards}) > 1
    for card in unranked:
        if has_several_processes and card["device"] is not None:
            diagnostics.add(NO_RANK("no file or folder name gives its rank", card=card["card"]))
    for rank, (first, *others) in by_rank.items():
        for card in others:
            if card["host_card"] != first["host_card"]:
                diagnostics.add(RANK_REPEATED(f"{first['name']} has rank {rank} too", card=card["card"]))

    # A card without a rank may be any of the missing ones.
    missing = [rank for rank in range(expected or 0) if rank not in by_rank]
    if len(missing) > len(unranked):
        absent = f"{len(missing) - len(unranked)} of {expected} ranks"
        which = "" if unranked else f": {as_ranges(missing)}"
        known_as = "" if title in (None, cards[0]["capture"]) else f" (in {title})"
        diagnostics.add(RANKS_MISSING(f"capture {cards[0]['capture']} lacks {absent}{which}{known_as}"))
    return [] if unranked else missing
