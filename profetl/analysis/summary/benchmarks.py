"""Horizon runs: throughput and latency against threads, where a frame's time goes, and the slowest nodes."""

from itertools import groupby

from profetl.analysis.blocks import Bars, Block, Column, Facts, Lines, Table, Text, Values
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import Unit, counted, duration, percent, ratio, written

SPLIT = {"bpu_ns": "BPU", "cpu_ns": "CPU", "framework_ns": "framework"}
SETTING = [Column("model", "model"), Column("threads", "threads", "count"), Column("cores", "cores", "id")]

_BARS = 12
_MEANS = ", ".join(f"round(avg({key}))::BIGINT AS {key}" for key in ("avg_latency_ns", *SPLIT))
_SETTINGS = f"""
    SELECT model, threads, cores, count(*) AS runs, avg(fps) AS fps, {_MEANS} FROM benchmarks
    GROUP BY ALL ORDER BY model, cores, threads"""

# More threads make a node wait for the BPU, so each model's nodes are taken from its runs with the fewest.
_NODES = """
    SELECT *, avg_ns / nullif(sum(avg_ns) OVER (PARTITION BY model), 0) AS share FROM (
        SELECT model, threads, name, processor, round(avg(avg_ns))::BIGINT AS avg_ns, min(min_ns) AS min_ns,
               max(max_ns) AS max_ns
        FROM (
            SELECT b.model, b.threads, n.* FROM benchmark_nodes AS n JOIN benchmarks AS b USING (card, run)
            QUALIFY b.threads IS NOT DISTINCT FROM min(b.threads) OVER (PARTITION BY b.model)
        ) GROUP BY ALL
    ) ORDER BY avg_ns DESC NULLS LAST, model, name"""


def settings(scope: Scope) -> list[Facts]:
    """A row for each model, thread count and core setting. Repeated runs are averaged."""
    return scope.rows(_SETTINGS) if scope.has("benchmarks") else []


def measure(scope: Scope) -> Facts | None:
    if not (found := settings(scope)):
        return None
    return {"settings": found, "nodes": scope.rows(f"{_NODES} LIMIT {scope.top}")}


def show(facts: Facts) -> list[Block]:
    return [*_verdicts(facts), _settings(facts), *_nodes(facts)]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    rows, blocks = facts["settings"], _verdicts(facts)
    charts: tuple[tuple[str, str, Unit], ...] = (
        ("fps", "Frames a second", "number"),
        ("avg_latency_ns", "Latency", "ns"),
    )
    for key, title, unit in charts:
        known = [row for row in rows if row[key] is not None]
        series = _against_threads(known, key)
        if any(len(threads) > 1 for threads, _ in series.values()):
            blocks.append(Lines(f"{title} against threads", series, unit, "threads"))
        elif len(known) > 1:
            blocks.append(Bars(title, list(map(_name, known)), {title: [r[key] for r in known]}, unit, horizontal=True))
    if split := [row for row in rows if row["bpu_ns"] is not None]:
        parts = {name: [row[key] for row in split] for key, name in SPLIT.items()}
        blocks.append(Bars("A frame's time", list(map(_name, split)), parts, "ns", horizontal=True))
    blocks.append(_settings(facts))
    if top := facts["nodes"][:_BARS]:
        several = len({node["model"] for node in top}) > 1
        names = [f"{node['model']}: {node['name']}" if several else node["name"] for node in top]
        blocks.append(Bars("Slowest nodes", names, {"mean": [node["avg_ns"] for node in top]}, "ns", horizontal=True))
    return [*blocks, *_nodes(facts)]


def _name(row: Facts, *, threads: bool = True) -> str:
    parts = [row["model"] or "unnamed model"]
    if row["cores"] not in (None, "0"):
        parts.append(f"cores {row['cores']}")
    if threads and row["threads"]:
        parts.append(counted(row["threads"], "thread"))
    return ", ".join(parts)


def _against_threads(rows: list[Facts], key: str) -> dict[str, tuple[Values, Values]]:
    """For each model and core setting, its thread counts and this figure at each."""
    series: dict[str, tuple[Values, Values]] = {}
    with_threads = (row for row in rows if row["threads"] is not None)
    for name, group in groupby(with_threads, lambda row: _name(row, threads=False)):
        sweep = list(group)
        series[name] = [row["threads"] for row in sweep], [row[key] for row in sweep]
    return series


def _verdicts(facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    rows = facts["settings"]
    if best := max((row for row in rows if row["fps"] is not None), key=lambda row: row["fps"], default=None):
        latency = f" and {duration(best['avg_latency_ns'])} a frame" if best["avg_latency_ns"] else ""
        lead = "Highest throughput: " if len(rows) > 1 else ""
        blocks.append(Text(f"{lead}{written(best['fps'], 'number')} FPS{latency} ({_name(best)}).", "verdict"))
    quickest = min((row for row in rows if row["avg_latency_ns"]), key=lambda row: row["avg_latency_ns"], default=best)
    if quickest and quickest is not best:
        blocks.append(Text(f"Lowest latency: {duration(quickest['avg_latency_ns'])} ({_name(quickest)})."))
    if with_split := [row for row in rows if row["bpu_ns"] is not None]:
        split = min(with_split, key=lambda row: row["threads"] or 0)
        whole = sum(split[key] or 0 for key in SPLIT)
        shares = [
            f"{name} {percent(ratio(split[key], whole))}" for key, name in SPLIT.items() if split[key] is not None
        ]
        which = f" ({_name(split)})" if len(rows) > 1 else ""
        blocks.append(Text(f"A frame's time{which}: {', '.join(shares)}."))
    return blocks


def _settings(facts: Facts) -> Table:
    columns = [*SETTING, Column("fps", "FPS", "number"), Column("avg_latency_ns", "latency", "ns")]
    columns += [Column(key, name, "ns") for key, name in SPLIT.items()]
    if any(row["runs"] > 1 for row in facts["settings"]):
        columns.append(Column("runs", "runs", "count"))
    return Table(columns, facts["settings"], "Runs")


def _nodes(facts: Facts) -> list[Block]:
    if not facts["nodes"]:
        return [Text("No nodes: run with --profile_path=DIR, and supply its profiler.log.", "note")]
    has_several_models = len({node["model"] for node in facts["nodes"]}) > 1
    columns = [Column("model", "model")] if has_several_models else []
    columns += [Column("name", "node"), Column("processor", "on"), Column("avg_ns", "mean", "ns")]
    columns += [Column("share", "share", "fraction"), Column("min_ns", "min", "ns"), Column("max_ns", "max", "ns")]
    blocks: list[Block] = [Table(columns, facts["nodes"], "Nodes")]
    if len(facts["settings"]) > 1:
        blocks.append(Text("A model's nodes are those of its runs with the fewest threads.", "note"))
    return blocks


SECTION = Section("benchmarks", "Horizon runs", measure, show, detail)
