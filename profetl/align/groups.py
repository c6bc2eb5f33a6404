"""Communication groups with their members, the global ranks at the ends of links, and the ranks that are absent."""

import json
from collections import defaultdict
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import limits, schema
from profetl.align.captures import Card
from profetl.align.ops import Ops
from profetl.columns.arrays import ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.segments import edges


class Group:
    """One group of one capture. What any member knows holds for all."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.kind: str | None = None
        self.members: tuple[int, ...] | None = None
        self.size = 0  # at least; 0 if nothing but the cards present says so
        self.places: dict[int, int | None] = {}  # each present card's rank within the group, by the card's position

    def ranks(self, cards: list[Card]) -> dict[int, int]:
        """The global rank at each place in the group where it is known."""
        if self.members:
            return dict(enumerate(self.members))
        found = {place: cards[card]["rank"] for card, place in self.places.items()}
        return {place: rank for place, rank in found.items() if place is not None and rank is not None}


class Groups:
    """Pieced together from what the cards state, the groups of their collectives, and the ends of their links."""

    def __init__(self, cards: list[Card], ops: Ops, memberships: pa.Table, links: pa.Table) -> None:
        """Each card has its `capture` by now."""
        self._cards = cards
        self._position = {card["card"]: at for at, card in enumerate(cards)}
        self.by_capture: dict[str | None, dict[str, Group]] = defaultdict(lambda: defaultdict(Group))
        self._add_stated(memberships)
        for card, code in zip(ops.lane_card.tolist(), ops.lane_group.tolist(), strict=True):
            if len(ops.group_names[code]) > 3:  # else it is no hash
                self._join(card, ops.group_names[code])
        self._add_linked(links)
        present = defaultdict(list)
        for card in cards:
            present[card["capture"]].append(card)
        self.expected = {capture: self._expected(capture, members) for capture, members in present.items()}
        for capture, members in present.items():
            self._complete(capture, members)

    def find(self, card: int, comm_group: str) -> Group | None:
        return self.by_capture[self._cards[card]["capture"]].get(comm_group)

    def place_of_sends(self, card: int, comm_group: str) -> tuple[int, int, int]:
        """Whom a card's sends in a group can be for: a pipeline's first rank, its size, and the card's stage in it.

        Outside a pipeline, only the group's size is known. -1 is unknown.
        """
        group = self.find(card, comm_group)
        if group and group.kind == "default_group" and group.size > 2:  # sends in the group of all ranks
            group = self._pipelines.get(card, group)
        if group is None or group.kind != "pp" or (stage := group.places.get(card)) is None:
            return -1, (group.size if group else 0) or -1, -1
        return group.members[0] if group.members else -1, group.size or -1, stage

    @cached_property
    def _pipelines(self) -> dict[int, Group]:
        groups = (group for groups in self.by_capture.values() for group in groups.values())
        return {card: group for group in groups if group.kind == "pp" and group.size > 1 for card in group.places}

    def table(self) -> pa.Table:
        rows: list[dict[str, Any]] = []
        for groups in self.by_capture.values():
            for comm_group, group in sorted(groups.items()):
                members = group.members and json.dumps(group.members, separators=(",", ":"))
                shared = {"comm_group": comm_group, "name": group.name, "kind": group.kind}
                for at, place in sorted(group.places.items()):
                    card = self._cards[at]
                    own = {"card": card["card"], "rank": card["rank"], "group_rank": place}
                    rows.append(own | shared | {"size": group.size or None, "members": members})
        return pa.Table.from_pylist(rows, schema.table("comm_groups").arrow)

    def with_global_ranks(self, links: pa.Table) -> pa.Table:
        """Fill `src_rank` and `dst_rank`, by a lookup whose key packs the capture, the group and the place in it."""
        if not len(links):
            return links
        hashes = pc.unique(links["comm_group"])
        codes = {comm_group: code for code, comm_group in enumerate(hashes.to_pylist())}
        numbers = {capture: number for number, capture in enumerate(self.expected)}
        known = [
            ((numbers[capture] * len(codes) + codes[comm_group]) * limits.MAX_RANKS + place, rank)
            for capture, groups in self.by_capture.items()
            for comm_group, group in groups.items()
            if comm_group in codes
            for place, rank in group.ranks(self._cards).items()
        ]
        keys, ranks = np.array(known, np.int64).reshape(-1, 2).T
        card = ints(pc.index_in(links["card"], pa.array(list(self._position), pa.int64())))
        capture_of = np.array([numbers[row["capture"]] for row in self._cards], np.int64)
        base = (capture_of[card] * len(codes) + ints(pc.index_in(links["comm_group"], hashes))) * limits.MAX_RANKS
        for side in ("src", "dst"):
            place = ints(links[f"{side}_group_rank"])
            found = gather(ranks, lookup(np.where((place >= 0) & (place < limits.MAX_RANKS), base + place, -1), keys))
            column = pc.coalesce(links[f"{side}_rank"], nullable(found))
            links = links.set_column(links.schema.get_field_index(f"{side}_rank"), f"{side}_rank", column)
        return links

    def _join(self, card: int, comm_group: str, place: int | None = None) -> Group:
        group = self.by_capture[self._cards[card]["capture"]][comm_group]
        if group.places.get(card) is None:
            group.places[card] = place if place is not None and 0 <= place < limits.MAX_RANKS else None
        return group

    def _add_stated(self, memberships: pa.Table) -> None:
        # Every member repeats the list of members, so each list is decoded once.
        lists = memberships["members"].combine_chunks().dictionary_encode()
        decoded = cache(lambda code: tuple(json.loads(lists.dictionary[code].as_py())))
        rows = memberships.drop_columns("members").to_pylist()
        for row, code in zip(rows, lists.indices.to_pylist(), strict=True):
            if row["comm_group"]:
                group = self._join(self._position[row["card"]], row["comm_group"], row["group_rank"])
                group.name, group.kind = group.name or row["name"], group.kind or row["kind"]
                group.members = group.members or (None if code is None else decoded(code))
                if 0 < (size := row["size"] or 0) <= limits.MAX_RANKS:
                    group.size = max(group.size, size)

    def _add_linked(self, links: pa.Table) -> None:
        """A card's own place is the one that it copies to and from; the highest place bounds the size."""
        if not len(links):  # the first `group_by` imports much of Arrow
            return
        src, dst = ints(links["src_group_rank"]), ints(links["dst_group_rank"])
        usable = (np.minimum(src, dst) >= 0) & (np.maximum(src, dst) < limits.MAX_RANKS)
        figures = {"own": nullable(np.where(src == dst, src, -1)), "src": src, "top": np.maximum(src, dst)}
        rows = pa.table({"card": links["card"], "comm_group": links["comm_group"]} | figures).filter(usable)
        wanted = [("own", "min"), ("src", "min"), ("src", "max"), ("top", "max")]
        for row in rows.group_by(["card", "comm_group"], use_threads=False).aggregate(wanted).to_pylist():
            if row["comm_group"]:
                sole_sender = row["src_min"] if row["src_min"] == row["src_max"] else None
                place = sole_sender if row["own_min"] is None else row["own_min"]
                group = self._join(self._position[row["card"]], row["comm_group"], place)
                group.size = max(group.size, row["top_max"] + 1)

    def _expected(self, capture: str | None, cards: list[Card]) -> int | None:
        """Ranks count from 0, so a group of eight, or one with rank 7 in it, implies eight."""
        sizes = [card["world_size"] or 0 for card in cards]
        for group in self.by_capture[capture].values():
            sizes.append(max(group.members) + 1 if group.members else group.size)
        if max(sizes) < 1:
            return None
        highest = max(card["rank"] or 0 for card in cards)
        return int(min(max(*sizes, highest + 1), limits.MAX_RANKS))

    def _complete(self, capture: str | None, cards: list[Card]) -> None:
        """Name the members of a group whose every place is known, or whose job is present in full."""
        ranks = {card["rank"] for card in cards if card["status"] == "ok"}
        world_size = cards[0]["world_size"]
        has_all_ranks = bool(world_size) and len(ranks) == world_size and None not in ranks
        for group in self.by_capture[capture].values():
            known = group.ranks(self._cards)
            present = sorted({rank for card in group.places if (rank := self._cards[card]["rank"]) is not None})
            is_known = len(present) <= len(known) == group.size and max(known, default=0) == group.size - 1
            if not group.members and is_known:
                group.members = tuple(known[place] for place in range(group.size))
            elif not group.members and has_all_ranks and len(present) >= group.size:
                group.members = tuple(present)
            if group.members:
                group.size = len(group.members)
                places: dict[int | None, int] = {rank: place for place, rank in enumerate(group.members)}
                for card, place in group.places.items():
                    group.places[card] = places.get(self._cards[card]["rank"]) if place is None else place
            elif group.size:
                group.size = max(group.size, len(present))


def as_ranges(ranks: list[int], most: int = 8) -> str:
    """`2-7, 9` for these sorted ranks."""
    # Consecutive ranks all exceed their positions by the same amount.
    bounds = edges(np.array(ranks, np.int64) - np.arange(len(ranks))).tolist()
    runs = [(ranks[first], ranks[after - 1]) for first, after in pairwise(bounds[: most + 1])]
    text = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return text + (" and more" if len(bounds) - 1 > most else "")
