"""What only the cards of a capture together tell: each group's ranks, and the matrix in global ranks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import TOTAL, group_hash
from profetl.columns.arrays import ints, mask
from profetl.columns.joins import gather, lookup
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.writers.insight.card_folders import Placed
from profetl.writers.insight.cluster.figures import Figures

FOLDER = "cluster_analysis_output"


class Cluster:
    """Go through `cards` first: the groups and the matrix are gathered on the way, one card at a time."""

    def __init__(self, store: Store, cards: Sequence[Placed], selection: Selection) -> None:
        self.placed = cards
        self._store, self._selection = store, selection
        self.present: dict[tuple[str, str], list[int]] = defaultdict(list)  # ranks, by type and group
        self._declared: dict[str, dict[str, Any]] = {}  # the job's own `parallel_group_info`, by group
        self._positions: dict[str, dict[int, int]] = defaultdict(dict)  # rank, by group and position in it
        self._links: list[pa.Table] = []

    def cards(self) -> Iterator[tuple[Placed, Figures]]:
        for placed in self.placed:
            figures = Figures(self._store, placed.card, self._selection, numbered=True)
            both = pa.concat_tables(t.select(["type", "group_name"]) for t in (figures.operations.times, figures.links))
            for row in both.group_by(both.column_names, use_threads=False).aggregate([]).to_pylist():
                self.present[row["type"], row["group_name"]].append(placed.rank)
            self._declare(placed)
            for row in figures.links.group_by(["group_name", "src_rank"], use_threads=False).aggregate([]).to_pylist():
                self._positions[row["group_name"]][row["src_rank"]] = placed.rank
            self._links.append(figures.links)
            yield placed, figures

    def groups(self) -> list[dict[str, Any]]:
        """The rows of `CommunicationGroupMapping`, with `rank_set` as a list."""
        rows = []
        for (kind, group), ranks in sorted(self.present.items()):
            declared = {"rank_set": ranks, "group_id": "", "pg_name": ""} | self._declared.get(group, {})
            names = {name: declared[name] for name in ("group_id", "pg_name")}
            rows.append({"type": kind, "rank_set": declared["rank_set"], "group_name": group} | names)
        return rows

    def matrix(self) -> pa.Table:
        """Every card's links, and each group's total. As for the vendor, a link to an unknown rank is left out."""
        links = pa.concat_tables(self._links)
        groups = list(self._positions)
        known = {
            number << 32 | position: rank
            for number, group in enumerate(groups)
            for position, rank in (
                dict(enumerate(self._declared.get(group, {}).get("rank_set", ()))) | self._positions[group]
            ).items()
        }
        keys, ranks = (np.fromiter(column, np.int64) for column in (known, known.values()))
        group = ints(pc.index_in(links["group_name"], pa.array(groups, pa.string())))
        ends = {end: gather(ranks, lookup(group << 32 | ints(links[end]), keys)) for end in ("src_rank", "dst_rank")}
        links = pa.table({name: links[name] for name in links.column_names} | ends)
        links = links.filter((ends["src_rank"] >= 0) & (ends["dst_rank"] >= 0))
        totals = links.filter(mask(pc.ends_with(links["hccl_op_name"], "-total")))
        totals = totals.group_by(["step", "group_name", "src_rank", "dst_rank"], use_threads=False).aggregate(
            [("bytes", "sum"), ("transit_ns", "sum"), ("link", "last"), ("type", "first")]
        )
        totals = totals.rename_columns([*totals.column_names[:4], "bytes", "transit_ns", "link", "type"])
        totals = totals.append_column("hccl_op_name", pa.repeat(TOTAL, len(totals)))
        return pa.concat_tables([links, totals], promote_options="default")

    @property
    def layout(self) -> dict[str, Any]:
        """The job's `distributed_args`."""
        found = (placed.metadata.get("distributed_args") for placed in self.placed)
        layout = next((args for args in found if isinstance(args, dict)), {})
        return {name: value for name, value in layout.items() if name != "rank"}

    def _declare(self, placed: Placed) -> None:
        listed = self._store.read("comm_groups", ["name", "comm_group"], placed.card["card"]).to_pydict()
        hashes = dict(zip(listed["name"], listed["comm_group"], strict=True))
        declared = placed.metadata.get("parallel_group_info")
        if not isinstance(declared, dict):
            return
        for name, facts in declared.items():
            if isinstance(facts, dict):
                entry = {"group_id": name, "pg_name": str(facts.get("group_name", ""))}
                ranks = facts.get("global_ranks")
                is_sound = (
                    isinstance(ranks, list) and ranks and all(isinstance(r, int) and 0 <= r < 2**31 for r in ranks)
                )
                members = {"rank_set": sorted(facts["global_ranks"])} if is_sound else {}
                self._declared.setdefault(hashes.get(name) or group_hash(name), entry | members)


def parallel_indexes(layout: dict[str, Any], rank: int) -> dict[str, int]:
    """A rank's place in Megatron's order, in which tensor parallelism varies fastest and the pipeline slowest."""
    sizes = [layout.get(name) for name in ("tensor_model_parallel_size", "pipeline_model_parallel_size", "world_size")]
    tensor, pipeline, world = (size if isinstance(size, int) else 0 for size in sizes)
    if min(tensor, pipeline) < 1 or rank >= world or world % (tensor * pipeline):
        return {"dp_index": 0, "pp_index": 0, "tp_index": 0}
    stage, within = divmod(rank, world // pipeline)
    return {"dp_index": within // tensor, "pp_index": stage, "tp_index": within % tensor}
