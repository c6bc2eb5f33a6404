"""Clusters of 128 to 1,024 generated cards: the share of the stage across cards, and how time grows.

python -m benchmarks.cluster  # instead, how well it aligns and judges
"""

import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median

import pyarrow as pa

import profetl
from benchmarks import inputs
from benchmarks.measure import convert, report
from fixtures.generator.cluster import Cluster, as_tables, write_cluster
from profetl.align import align
from profetl.diagnostics import Diagnostics
from profetl.pipeline import convert as pipeline
from tests.support.clusters import stragglers_of

SIZES = (128, 1024)
JOBS = 400
JUDGED_JOBS = 120  # of those, since each takes a replay


def run(folder: Path) -> None:
    seconds = {cards: _convert(folder / str(cards), cards) for cards in SIZES}
    few, many = SIZES[0], SIZES[-1]
    for at, stage in enumerate(("whole run", "alignment and cluster tables")):
        took, against = seconds[many][at], seconds[few][at]
        job = f"{many:,} cards against {few}: {stage}"
        report(job, f"{took:.2f} s", f"{against:.2f} s", f"{took / against:.1f}x", f"about {many // few}x")
    _count_files(folder / str(many) / "out")
    _against_one_large_card(folder / str(many) / "in", many, folder)


def _convert(folder: Path, cards: int) -> tuple[float, float]:
    """Seconds for the whole run to Parquet, and for the stage across cards within it."""
    job = Cluster(tp=8, pp=4, dp=cards // 32, steps=4, layers=8, drift_ppm=5, outliers=0.002, straggler=77)
    write_cluster(job, folder / "in")
    spent = []

    def timed_align(*arguments, **settings):
        start = time.perf_counter()
        tables = align(*arguments, **settings)
        spent.append(time.perf_counter() - start)
        return tables

    pipeline.align, start = timed_align, time.perf_counter()
    try:
        dataset = profetl.convert(folder / "in", folder / "out", to="parquet")
    finally:
        pipeline.align = align
    whole = time.perf_counter() - start

    found = dataset.sql("SELECT rank, offset_ns, align_error_ns FROM cards WHERE rank > 0").to_pylist()
    within = sum(job.error_of(row["rank"], row["offset_ns"]) <= (row["align_error_ns"] or 0) for row in found)
    named = dataset.sql("SELECT rank FROM stragglers WHERE is_straggler")["rank"].to_pylist()
    if within < 0.95 * (cards - 1) or named != [job.straggler]:
        sys.exit(f"{cards} cards: {within} offsets are within their error, and the stragglers are {named}")
    name = f"{cards:,} cards: alignment and cluster tables"
    report(name, f"{spent[0]:.2f} s", f"whole run, {whole:.1f} s", f"{spent[0] / whole:.1%}", "under 10%")
    return whole, spent[0]


def _against_one_large_card(cluster: Path, cards: int, folder: Path) -> None:
    """Tiny cards are all fixed cost. These are whole processes, start-up included."""
    large = inputs.raw(folder / "large", 100)
    one = convert(large.path, folder / "out", "--to", "parquet", kernels=large.kernels)
    many = convert(cluster, folder / "out", "--to", "parquet", repeats=1, cards=cards)
    ratio = f"{many.seconds / one.seconds:.1f}x the time"
    report(f"{cards:,} tiny cards to Parquet", many, f"{large.name}: {one}", ratio, "12x")


def _count_files(output: Path) -> None:
    sizes = [[file.stat().st_size for file in table.iterdir()] for table in (output / "parquet").iterdir()]
    if any(len(files) > 1 + sum(files) // (64 << 20) for files in sizes):
        sys.exit("a table has more than one file plus one per 64 MB")
    files = sum(map(len, sizes))
    report("Their Parquet files", files, f"{len(sizes)} tables", f"{files / len(sizes):.1f}x", "1, plus 1 per 64 MB")


def judge() -> None:
    """Accuracy on many more jobs than the tests can afford."""
    count, errors, stated = Counter(), [], []
    for job in map(Cluster.drawn, range(1000, 1000 + JOBS)):
        recorded = as_tables(job, with_metadata=job.seed % 3)
        tables: dict[str, pa.Table] = align(recorded, "auto", {}, Diagnostics())
        for card in tables["cards"].to_pylist()[1:]:
            error = job.error_of(card["rank"], card["offset_ns"])
            count.update(cards=1, within=error <= (card["align_error_ns"] or 0))
            if card["align_method"] == "collectives":
                errors.append(error)
                stated.append(card["align_error_ns"])
        if job.seed >= 1000 + JUDGED_JOBS:
            continue
        verdicts = stragglers_of(recorded | tables).to_pylist()
        named = [(row["rank"], row["cause"]) for row in verdicts if row["is_straggler"]]
        if job.straggler is None:
            count.update(sound=1, cleared=not named)
        else:
            count.update(planted=1, named=named == job.costly_stragglers)
    for job, hits, total, target in (
        ("Generated cards whose offset is within the stated error", "within", "cards", "95%"),
        ("Jobs whose planted straggler alone is named, with its cause", "named", "planted", ""),
        ("Jobs without one where none is named", "cleared", "sound", ""),
    ):
        report(job, f"{count[hits]:,}", f"{count[total]:,}", f"{count[hits] / count[total]:.1%}", target)
    true, bound = median(errors) / 1000, median(stated) / 1000
    job = "Median error through symmetric collectives"
    report(job, f"{true:.1f} µs", f"stated, {bound:.1f} µs", f"{true / bound:.2f}x")


if __name__ == "__main__":
    judge()
