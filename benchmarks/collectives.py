"""Clusters whose cards have 20,000 collectives each: alignment, and the replay with its findings.

python -m benchmarks.collectives DATASET  # instead, only the alignment of a dataset that `write_job` made
"""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import report, timed
from profetl import resources, schema
from profetl.align import align
from profetl.columns.arrays import with_codes
from profetl.dataset import read_result
from profetl.dataset.parquet import write_file
from profetl.dataset.publishing import publish
from profetl.dataset.reader import Store, with_null_columns
from profetl.dataset.recovering import recover
from profetl.diagnostics import Diagnostics
from profetl.runners.local import LocalRunner
from profetl.startup import keep_lean
from profetl.storage.location import Location
from tests.support.datasets import T0, dataset, row_id

SIZES = (128, 1024)
TP, STEPS, LAYERS = 8, 20, 1000
STRAGGLER, SLOWDOWN = 21, 1.2
KERNEL_NS, TRANSFER_NS, DISPATCH_NS = 400_000, 100_000, 2_000
_CODED = ("name", "op_type", "comm_group")


def run(folder: Path) -> None:
    few, many = (_measure(folder / str(cards), cards) for cards in SIZES)
    for stage, small, large in zip(("alignment", "replay and findings"), few, many, strict=True):
        job = f"{SIZES[1]:,} cards of {STEPS * LAYERS:,} collectives each: {stage}"
        ratio = f"{large.seconds / small.seconds:.1f}x the time"
        report(job, large, f"{SIZES[0]} cards: {small}", ratio, f"about {SIZES[1] // SIZES[0]}x, 2 GB")


def _measure(folder: Path, cards: int):
    saving_ns = write_job(folder / "in", cards)
    aligning = timed(sys.executable, "-m", "benchmarks.collectives", folder / "in", repeats=1)
    export = ("export", folder / "in", "--to", "findings", "-o", folder / "out")
    replaying = timed(sys.executable, "-m", "profetl", *export, repeats=1)

    matched = Store(Location.of(folder / "in")).rows("collective_arrivals")
    first = pq.read_table(folder / "out/findings/findings.parquet").to_pylist()[0]
    steps = pq.read_table(folder / "out/findings/critical_path.parquet", columns=["step"])["step"].unique()
    found = (matched, len(steps), first["code"], first["ranks"])
    if found != (cards * STEPS * LAYERS, STEPS, "slow_card", [STRAGGLER]):
        sys.exit(f"{cards} cards: the matched collectives, the steps of the path and the first finding are {found}")
    if abs(first["saving_ns"] / saving_ns - 1) > 0.05:
        sys.exit(f"{cards} cards: the straggler costs {saving_ns} ns a step, and not {first['saving_ns']}")
    shutil.rmtree(folder)
    return aligning, replaying


def write_job(folder: Path, cards: int) -> int:
    """A dataset that is not yet aligned. Returns what its straggler costs a step.

    Each layer is a kernel and an all-reduce among 8 cards. That of a step's last layer is among the replicas instead.
    """
    random = np.random.default_rng(0)
    usual = (KERNEL_NS + 4_000 * random.standard_normal((cards, STEPS, LAYERS), np.float32)).astype(np.int32)
    kernel = usual.copy()
    kernel[STRAGGLER] = kernel[STRAGGLER] * SLOWDOWN
    ends = _ends(kernel)
    origins = T0 + random.integers(50_000_000, size=cards)
    count, step = STEPS * LAYERS, np.repeat(np.arange(1, STEPS + 1), LAYERS)
    is_last = np.arange(count) % LAYERS == LAYERS - 1
    seq = np.where(is_last, step - 1, np.arange(count) - step + 1)

    def times(rank):
        """Of its kernels' starts, its collectives' starts and their ends."""
        end = origins[rank] + ends[rank // TP] + np.random.default_rng(rank).integers(1_000, size=count)
        start = np.append(origins[rank], end[:-1]) + DISPATCH_NS
        return start, start + kernel[rank].ravel() + DISPATCH_NS, end

    def groups(rank):
        first = rank - rank % TP
        return {"tp": range(first, first + TP), "dp": range(rank % TP, cards, TP)}

    def kernels(rank):
        names = _coded(np.arange(count) % 2, ["MatMulV3", "FlashAttentionScore"])
        return {"name": names, "op_type": names, "start_ns": times(rank)[0], "dur_ns": kernel[rank].ravel()}

    def collectives(rank):
        _, start, end = times(rank)
        kind, hashes = _coded(0 * step, ["hcom_allReduce_"]), [_hash(*group) for group in groups(rank).items()]
        named = {"name": kind, "op_type": kind, "comm_group": _coded(is_last, hashes), "seq": seq}
        return named | {"start_ns": start, "dur_ns": end - start, "element_count": np.where(is_last, 1 << 26, 1 << 20)}

    def rows_of(table, columns):
        arrow = schema.table(table).arrow
        arrow = with_codes(arrow, [name for name in _CODED if name in arrow.names])
        for rank in range(cards):
            own = {"card": np.full(count, rank + 1), "rank": np.full(count, rank), "step": step}
            rows = pa.table(own | {"id": row_id(table, np.arange(count))} | columns(rank))
            yield rank + 1, with_null_columns(rows, arrow).cast(arrow).to_batches()

    described, memberships, steps = [], [], []
    for rank in range(cards):
        start, arrival, end = times(rank)
        described.append({"start_ns": int(start[0]), "end_ns": int(end[-1]), "world_size": cards, "pp_size": 1})
        for kind, ranks in groups(rank).items():
            group = {"comm_group": _hash(kind, ranks), "kind": kind, "members": json.dumps(list(ranks))}
            memberships.append(group | {"card": rank + 1, "group_rank": ranks.index(rank), "size": len(ranks)})
        totals = zip(kernel[rank].sum(axis=1), (end - arrival).reshape(STEPS, -1).sum(axis=1), strict=True)
        for number, (computing, exposed) in enumerate(totals, 1):
            figures = {"computing_ns": computing, "exposed_communication_ns": exposed}
            steps.append(figures | {"card": rank + 1, "step": number, "free_ns": 2 * LAYERS * DISPATCH_NS})
    listing = dataset(folder, described, comm_groups=memberships, steps=steps).manifest
    for table, columns in (("kernels", kernels), ("collectives", collectives)):
        path = listing.tables[table][0].path
        coded = [name for name in _CODED if name in schema.table(table).arrow.names]
        listing.tables[table] = [write_file(folder / path, path, table, rows_of(table, columns), coded)]
    listing.save(Location.of(folder))
    return int(ends.max() - _ends(usual).max()) // STEPS


def _ends(kernel):
    """When the collectives of each 8 cards end. A step ends for all at once."""
    layers = kernel.reshape(-1, TP, STEPS, LAYERS).max(axis=1).astype(np.int64) + TRANSFER_NS + 2 * DISPATCH_NS
    ends = layers.cumsum(axis=2)
    ends[:, :, -1] = whole = ends[:, :, -1].max(axis=0)
    return (ends + (whole.cumsum() - whole)[:, None]).reshape(len(ends), -1)


def _hash(kind: str, ranks: range) -> str:
    return str(10**12 + 2 * ranks[0] + (kind == "dp"))


def _coded(codes, texts):
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), texts)


def _align(folder: Location) -> None:
    """As a conversion does for cards that it keeps. The offsets are measured, but no table is rewritten for them."""
    store = Store(folder)
    results = [recover(store, {card["card"] for card in store.cards}, (), ())]
    tables = align(read_result.summarised(results), "none", {}, Diagnostics())
    with closing(LocalRunner(resources.current())) as runner:
        publish(folder, results, tables, store.manifest, runner, settings={}, scratch=None).save(folder)


if __name__ == "__main__":
    keep_lean()
    _align(Location.of(sys.argv[1]))
