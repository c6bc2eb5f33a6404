"""A card's two communication files, and the cluster's four."""

import csv
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.ascend.db_tables import STEP_FIGURES
from profetl.ascend.groups import LINKS, TIME_PARTS
from profetl.columns.arrays import combine_chunks, ints, mask
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.formats.printing import join, literals, micros, object_of, objects_by_owner, quoted
from profetl.writers.insight.card_folders import Placed
from profetl.writers.insight.cluster.cluster import FOLDER, Cluster, parallel_indexes
from profetl.writers.insight.cluster.figures import Figures, Operations, millions, traffic
from profetl.writers.insight.cluster.nested_json import Nested

_STEP_HEADERS = (
    "Computing",
    "Communication(Not Overlapped)",
    "Overlapped",
    "Communication",
    "Free",
    "Stage",
    "Bubble",
    "Communication(Not Overlapped and Exclude Receive)",
    "Preparing",
)
_TRAFFIC = {"Transit Size(MB)": "transit_size", "Transit Time(ms)": "transit_time", "Bandwidth(GB/s)": "bandwidth"}
_IDLE_LINK = json.dumps(dict.fromkeys((*_TRAFFIC, "Large Packet Ratio"), 0) | {"Size Distribution": {}})
_objects = partial(object_of, spaced=True)  # as the vendor's `json.dump` spaces them


def write_card_json(store: Store, card: CardRow, selection: Selection, folder: Path, scratch: Path) -> None:
    """`communication.json` and `communication_matrix.json`, if the card has what they hold."""
    figures = Figures(store, card, selection)
    if len(figures.operations.times):
        file = _by_step_and_type(figures.operations.times, scratch)
        totals = figures.operations.totals("step", "type")
        for operations in (figures.operations, totals):
            for rows, values in _described(operations):
                name = rows["hccl_op_name"] if operations is totals else _with_group(rows)
                file.add([rows["step"], rows["type"], name], values)
        file.write(folder / "communication.json")
    if len(links := figures.links):
        file = _by_step_and_type(links, scratch)
        entry = (
            combine_chunks(join(links["step"], "\0", links["type"], "\0", _with_group(links)))
            .dictionary_encode()
            .indices
        )
        first = links.take(np.unique(ints(entry), return_index=True)[1])
        values = objects_by_owner(ints(entry), _pairs(links), _link_objects(links, links["op_name"]), len(first))
        file.add([first["step"], first["type"], _with_group(first)], values)
        file.write(folder / "communication_matrix.json")


def write_cluster_text(store: Store, cards: Sequence[Placed], selection: Selection, root: Path, scratch: Path) -> None:
    folder = root / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    cluster = Cluster(store, cards, selection)
    layout, durations = cluster.layout, Nested(scratch / "durations.json")
    with (folder / "cluster_step_trace_time.csv").open("w", newline="", encoding="utf-8") as file:
        steps = csv.writer(file)
        index_headers = ["DP Index", "PP Index", "TP Index"] if layout else []
        steps.writerow(["Step", "Type", "Index", *_STEP_HEADERS, *index_headers])
        for placed, figures in cluster.cards():
            indexes = list(parallel_indexes(layout, placed.rank).values()) if layout else []
            steps.writerows(
                [r["step"], "rank", placed.rank, *map(r.get, STEP_FIGURES), *indexes] for r in figures.steps
            )
            for operations in (figures.operations, figures.operations.totals("step", "group_name")):
                for rows, values in _described(operations):
                    rank = pa.repeat(str(placed.rank), len(rows))
                    durations.add([rows["group_name"], rows["step"], _with_group(rows), rank], values)
    if keys := durations.keys():
        keys[0] = _rank_sets(cluster, keys[0])  # only now are each group's ranks known
    durations.write(folder / "cluster_communication.json", keys)

    links, matrix = cluster.matrix(), Nested(scratch / "matrix.json")
    ranks = _rank_sets(cluster, combine_chunks(links["group_name"]).dictionary_encode()).dictionary_decode()
    keys = [ranks, links["step"], _with_group(links), _pairs(links)]
    matrix.add(keys, _link_objects(links, links["op_name"].fill_null("")))
    matrix.write(folder / "cluster_communication_matrix.json")

    groups = {kind: [r for (of, _), r in cluster.present.items() if of == kind] for kind in ("collective", "p2p")}
    content = json.dumps(groups | {"comm_group_parallel_info": cluster.groups()})
    (folder / "communication_group.json").write_text(content, encoding="utf-8")


def _by_step_and_type(rows: pa.Table, scratch: Path) -> Nested:
    """A file in which every step has both its `p2p` and its `collective` object."""
    file, steps = Nested(scratch / "summary.json"), pc.unique(rows["step"])
    for kind in ("p2p", "collective"):
        file.add([steps, pa.repeat(kind, len(steps)), pa.nulls(len(steps), pa.string())], pa.repeat("", len(steps)))
    return file


def _described(operations: Operations) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Rows of `times`, and each one's object. That is a kilobyte of text, so they come a few at a time."""
    step = max(resources.current().batch_rows // 8, 1)
    for first in range(0, len(operations.times), step):
        part = operations.slice(first, step)
        columns = part.time_rows()
        times = {"Start Timestamp(us)": micros(combine_chunks(part.times["start_ns"]))}
        times |= {f"{name.title()} Time(ms)": literals(columns[f"{name}_time"]) for name in TIME_PARTS}
        for name in ("wait", "synchronization"):
            times[f"{name.title()} Time Ratio"] = literals(columns[f"{name}_time_ratio"])
        members = {"Communication Time Info": _objects(times), "Communication Bandwidth Info": _bandwidths(part)}
        yield part.times, _objects(members)


def _bandwidths(operations: Operations) -> pa.Array:
    transfers, packets = operations.transfers, operations.packets
    pairs = join("[", literals(ints(packets["count"], 0)), ", ", literals(millions(packets["transit_ns"])), "]")
    sizes = objects_by_owner(
        operations.transfer_of_packets(), literals(millions(packets["packet_bytes"])), pairs, len(transfers)
    )
    columns = traffic(transfers)
    members = {name: literals(columns[column]) for name, column in _TRAFFIC.items()}
    members["Large Packet Ratio"] = combine_chunks(transfers["large_packet_ratio"]).fill_null(0.0).cast(pa.string())
    described = _objects(members | {"Size Distribution": sizes})
    links = {}
    for link in LINKS:
        transfer = np.full(len(operations.times), -1)
        chosen = np.flatnonzero(mask(pc.equal(transfers["link"], link)))
        transfer[ints(transfers["row"])[chosen]] = chosen
        links[link] = described.take(pa.array(transfer, mask=transfer < 0)).fill_null(_IDLE_LINK)
    return _objects(links)


def _link_objects(links: pa.Table, op_name: pa.ChunkedArray) -> pa.Array:
    columns = traffic(links)
    members = {"Transport Type": quoted(columns["transport_type"])}
    members |= {name: literals(columns[column]) for name, column in _TRAFFIC.items()}
    return _objects(members | {"Op Name": quoted(combine_chunks(op_name))})


def _with_group(rows: pa.Table) -> pa.Array:
    return combine_chunks(join(rows["hccl_op_name"], "@", rows["group_name"]))


def _pairs(links: pa.Table) -> pa.Array:
    return join(literals(ints(links["src_rank"])), "-", literals(ints(links["dst_rank"])))


def _rank_sets(cluster: Cluster, groups: pa.DictionaryArray) -> pa.DictionaryArray:
    """Each group's ranks as Python prints a tuple, which is the vendor's key."""
    ranks: dict[str, set[int]] = {}
    for (_, group), present in cluster.present.items():
        ranks.setdefault(group, set()).update(present)
    keys = pa.array([str(tuple(sorted(ranks[group]))) for group in groups.dictionary.to_pylist()], pa.string())
    return keys.dictionary_encode().take(groups.indices)
