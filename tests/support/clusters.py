"""A dataset of a large generated job, aligned but without the files that converting it would take."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fixtures.generator.cluster import as_tables
from profetl import readers
from profetl.align import align
from profetl.analysis.stragglers import stragglers_table
from profetl.diagnostics import Diagnostics
from tests.support.datasets import dataset


def stragglers_of(tables):
    """The verdicts on aligned tables. Their times stay as recorded, as with `--align none`."""
    with tempfile.TemporaryDirectory() as folder:
        others = {name: rows for name, rows in tables.items() if name != "cards"}
        store = dataset(Path(folder), tables["cards"].to_pylist(), **others)
        store.manifest.subjects = {reader.name: reader.subject for reader in readers.installed()}
        return stragglers_table(store)


def cluster_dataset(folder, job, op_names):
    """Each card also runs a kernel of every name, sends to its neighbours in each group, and samples its memory."""
    recorded = as_tables(job)
    tables = align(recorded, "auto", {}, Diagnostics())
    tables["stragglers"] = stragglers_of(recorded | tables)
    cards = tables.pop("cards").to_pylist()
    random = np.random.default_rng(0)

    def on_each_card(rows, **columns):
        own = {key: np.repeat([card[key] for card in cards], rows) for key in ("card", "rank")}
        return pa.table(own | {key: np.tile(values, len(cards)) for key, values in columns.items()})

    count = len(op_names)
    kernels = on_each_card(count, id=np.arange(count), dur_ns=random.integers(10**3, 10**6, count), name=op_names)
    kernels = kernels.append_column("op_type", pc.utf8_slice_codeunits(kernels["name"], 0, 8))
    moments = np.arange(50)
    tables["memory_samples"] = on_each_card(
        len(moments),
        kind=["allocator"] * len(moments),
        ts_ns=tables["captures"]["start_ns"][0].as_py() + moments * 10**6,
        allocated_bytes=(30 + np.abs(moments % 25 - 12)) << 30,
    )
    tables["comm_links"] = [
        {"card": card["card"], "src_rank": card["rank"], "dst_rank": peer, "link": "HCCS", "bytes": 1 << 30}
        | {"transit_ns": int(random.normal(55e6, 1e6)) * (3 if card["rank"] == job.straggler else 1)}
        for card in cards
        for kind in ("tp", "dp", "pp")
        if kind in job.groups and len(ranks := job.groups[kind][card["rank"]].ranks) > 1
        for peer in [ranks[(ranks.index(card["rank"]) + 1) % len(ranks)]]
    ]
    return dataset(
        folder, cards, kernels=kernels, steps=recorded["steps"], collectives=recorded["collectives"], **tables
    )
