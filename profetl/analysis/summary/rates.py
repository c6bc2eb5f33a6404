"""How far the kernels are from the chip's peaks, and what bounds them."""

from collections import defaultdict

from profetl.analysis.blocks import Bars, Block, Column, Dot, Facts, Roofline, Table, Text
from profetl.analysis.rates import kept_peaks, kept_rates
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import Unit, listed, percent, ratio, written
from profetl.dataset.views import view

_DOTS = 400
_LEAST_DOT = 0.003  # of the costliest. Tiny kernels would stretch the axes by many decades
_NOTABLE = 0.05  # of kernel time
_SOURCES = {
    "given": "given",
    "recorded": "recorded",
    "counters": "from the PMU's counters",
    "blocks": "from the kernels' blocks",
}

_RATES = ("flops_per_s", "peak_share", "cube_busy_share", "bytes_per_s", "memory_share")
NO_RATES = dict.fromkeys(("uses_cube", "bound", *_RATES))
# A group has a figure if nine tenths of its time have one.
_FIGURES = ", ".join(
    f"CASE WHEN sum(total_ns) FILTER ({name} NOTNULL) >= 0.9 * sum(total_ns)"
    f" THEN weighted_avg({name}, total_ns) END AS {name}"
    for name in _RATES
)
_TOTALS = """
    SELECT sum(total_ns) FILTER (coalesce(flops, bytes) NOTNULL) / sum(total_ns) AS rated_share,
           weighted_avg(CASE WHEN family LIKE '%matmul' THEN peak_share END, total_ns) AS matmul_peak_share,
           sum(total_ns * (NOT has_pipes AND bound NOTNULL)::INT) / sum(total_ns) AS roofline_share
    FROM {rates} WHERE total_ns > 0"""


def measure(scope: Scope) -> Facts | None:
    return scope.once(_measured)


def _measured(scope: Scope) -> Facts | None:
    if not scope.is_timeline or not (scope.has("kernel_metrics") or scope.has("kernels", "input_shapes NOTNULL")):
        return None
    rates = scope.once(kept_rates)
    totals = scope.row(_TOTALS.format(rates=rates))
    bounds = scope.rows(f"""SELECT bound, sum(total_ns) AS total_ns FROM {rates} WHERE total_ns > 0
                            GROUP BY 1 ORDER BY 2 DESC, 1""")
    if not totals["rated_share"] and not any(row["bound"] for row in bounds):
        return None
    peaks = f"SELECT * EXCLUDE (rank, capture) FROM {scope.once(kept_peaks)} WHERE card IN (SELECT card FROM {rates})"
    steps = scope.per_card(_steps(scope, rates))
    return totals | _means(steps) | {"bounds": bounds, "peaks": scope.per_card(scope.rows(peaks)), "steps": steps}


def _steps(scope: Scope, rates: str) -> list[Facts]:
    """The view's own SQL, over the periods that the summary counts."""
    step = "step" if scope.has_steps else "NULL::BIGINT"
    return scope.rows(f"""
        WITH kernel_rates AS (SELECT * REPLACE ({step} AS step) FROM {rates}),
             step_breakdown AS (FROM {scope.periods} WHERE is_counted)
        SELECT * EXCLUDE (rank, capture) FROM ({view("step_rates").sql}) ORDER BY step""")


def _means(steps: list[Facts]) -> Facts:
    def mean(key: str) -> float | None:
        known = [row for row in steps if row[key] is not None]
        return ratio(sum(row[key] * row["device_ns"] for row in known), sum(row["device_ns"] for row in known))

    rated = [row for row in steps if row["flops_utilization"]] or steps  # a card with no peak is in no mean
    unrated, whole = (sum(row[key] or 0 for row in rated) for key in ("unrated_ns", "cube_kernel_ns"))
    means = {key: mean(key) for key in ("flops_per_s", "flops_utilization", "cube_busy_share")}
    return means | {"unrated_share": ratio(unrated, whole)}


def by_type(scope: Scope) -> dict[str, Facts]:
    """Each op type's rates, and what bounds most of its time."""
    if not measure(scope):
        return {}
    return {row.pop("kernel_type"): row for row in _grouped(scope, "kernel_type")}


def _grouped(scope: Scope, keys: str, more: str = "", limit: int | None = None) -> list[Facts]:
    return scope.rows(f"""
        SELECT {keys}, bool_or(uses_cube) AS uses_cube, first(bound ORDER BY bound_ns DESC, bound) AS bound, {_FIGURES}
               {more}
        FROM (SELECT *, sum(total_ns) OVER (PARTITION BY {keys}, bound) AS bound_ns FROM {scope.once(kept_rates)})
        WHERE total_ns > 0 GROUP BY {keys} ORDER BY sum(total_ns) DESC, {keys} LIMIT {limit or "ALL"}""")


def achieved(row: Facts) -> str | None:
    """FLOP/s for what runs on the cube, and bytes for the rest."""
    if row["uses_cube"] and row["flops_per_s"]:
        share = f" ({percent(row['peak_share'])})" if row["peak_share"] else ""
        return written(row["flops_per_s"], "flop/s") + share
    return written(row["bytes_per_s"], "bytes/s") or None


def show(facts: Facts) -> list[Block]:
    sentences = []
    is_partial = (facts["unrated_share"] or 0) > _NOTABLE
    if share := facts["flops_utilization"]:
        peaks = _distinct(facts, "peak_flops_per_s", "flop/s")
        least = "at least " if is_partial else ""
        sentences.append(f"Model FLOPs utilisation is {least}{percent(share)} of {peaks}{_spread(facts)}.")
    elif facts["flops_per_s"]:
        rate = written(facts["flops_per_s"], "flop/s")
        hint = "" if _distinct(facts, "peak_flops_per_s", "flop/s") else ": convert with --peak-tflops"
        sentences.append(f"A card does {rate} over its time. The peak is unknown{hint}.")
    if is_partial and facts["cube_busy_share"]:
        sentences.append(f"The cube is busy for {percent(facts['cube_busy_share'])} of the time.")
    assumed = _distinct(facts, "assumed_memory_bytes_per_s", "bytes/s")
    if assumed and facts["roofline_share"] > _NOTABLE:
        sentences.append(f"Bounds assume {assumed}.")
    return [Text(" ".join(sentences))] if sentences else []


def _spread(facts: Facts) -> str:
    rows = sorted((row for row in facts["steps"] if row["flops_utilization"]), key=lambda row: row["flops_utilization"])
    low, high = rows[0], rows[-1]
    if high["flops_utilization"] - low["flops_utilization"] < 0.01:
        return ""

    def described(row: Facts) -> str:
        card = row["called"] if low["card"] != high["card"] else ""
        step = f"step {row['step']}" if low["step"] != high["step"] else ""
        return f"{', '.join(filter(None, (card, step)))}: {percent(row['flops_utilization'])}"

    return f" ({described(low)}; {described(high)})"


def _distinct(facts: Facts, key: str, unit: Unit) -> str:
    return " or ".join(written(value, unit) for value in sorted({row[key] for row in facts["peaks"]} - {None}))


def detail(scope: Scope, facts: Facts) -> list[Block]:
    more = """, any_value(family) AS family, sum(count) AS count, sum(total_ns) AS total_ns,
              max(peak_flops_per_s) AS peak_flops_per_s, bool_or(is_causal_assumed) AS is_causal_assumed"""
    shapes = _grouped(scope, "kernel_type, input_shapes, input_dtypes", more, scope.top)
    columns = [Column("kernel_type", "type"), Column("input_shapes", "input shapes"), Column("count", "count", "count")]
    columns += [Column("total_ns", "total", "ns"), Column("bound", "bound"), Column("flops_per_s", "FLOP/s", "flop/s")]
    columns += [Column("peak_share", "of peak", "fraction"), Column("cube_busy_share", "cube busy", "fraction")]
    columns += [Column("bytes_per_s", "operands", "bytes/s"), Column("memory_share", "of bandwidth", "fraction")]
    bounds = [row["bound"] or "unknown" for row in facts["bounds"]], [row["total_ns"] for row in facts["bounds"]]
    return [
        *show(facts),
        *(Text(note, "note") for note in _notes(facts, shapes)),
        *_roofline(facts, shapes[:_DOTS]),
        Bars("Kernel time by what bounds it", bounds[0], {"total": bounds[1]}, "ns", horizontal=True),
        *_by_step(facts["steps"]),
        Table(columns, shapes, "Rates by type and shape"),
    ]


def _notes(facts: Facts, shapes: list[Facts]) -> list[str]:
    notes = [f"{percent(facts['rated_share'] or 0)} of the kernel time has a rate."]
    if facts["matmul_peak_share"]:
        notes[0] += f" Matrix products reach {percent(facts['matmul_peak_share'])} of the peak for their data type."
    if sources := sorted({_SOURCES[row["source"]] for row in facts["peaks"] if row["source"]}):
        notes.append(f"The peak at 16 bits is {_distinct(facts, 'peak_flops_per_s', 'flop/s')} ({listed(sources)}).")
    if assumed := _distinct(facts, "assumed_memory_bytes_per_s", "bytes/s"):
        notes.append(f"Memory bandwidth is not recorded. {assumed} is assumed: --memory-bandwidth sets another.")
    elif not _distinct(facts, "memory_bytes_per_s", "bytes/s"):
        notes.append("Memory bandwidth is not recorded: convert with --memory-bandwidth.")
    if any((row["memory_share"] or 0) > 1 for row in shapes):
        notes.append("A kernel whose operands are in the L2 cache can exceed the memory's bandwidth.")
    if any(row["is_causal_assumed"] for row in shapes):
        notes.append("Attention with a mask is counted as causal.")
    return notes


def _roofline(facts: Facts, shapes: list[Facts]) -> list[Block]:
    dots, least_ns = defaultdict(list), _LEAST_DOT * max((row["total_ns"] for row in shapes), default=0)
    for row in shapes:
        if row["flops_per_s"] and row["bytes_per_s"] and row["total_ns"] >= least_ns:
            label, intensity = f"{row['kernel_type']} {row['input_shapes']}", row["flops_per_s"] / row["bytes_per_s"]
            dots[row["family"].replace("_", " ")].append(Dot(label, intensity, row["flops_per_s"], row["total_ns"]))
    peaks = sorted({row["peak_flops_per_s"] for row in (*facts["peaks"], *shapes)} - {None})
    bandwidths = sorted({row["memory_bytes_per_s"] for row in facts["peaks"]} - {None})
    return [Roofline("Roofline: a dot's area is its kernel time", dots, peaks, bandwidths)] if dots else []


def _by_step(steps: list[Facts]) -> list[Block]:
    """Means over the cards for each step, and over the steps for each card."""
    blocks: list[Block] = []
    for key, word in (("step", "step"), ("called", "card")):
        groups = defaultdict(list)
        for row in steps:
            groups[row[key]].append(row)
        shares = [_means(rows)["flops_utilization"] for rows in groups.values()]
        if len(groups) > 1 and any(shares):
            title, labels = f"Model FLOPs utilisation by {word}", [str(label) for label in groups]
            blocks.append(Bars(title, labels, {"utilisation": shares}, "fraction", word))
    return blocks


SECTION = Section("rates", "Rates and peaks", measure, show, detail, is_postscript=True)
