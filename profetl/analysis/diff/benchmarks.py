"""The change between two sets of Horizon runs: of one model before and after, or of two models."""

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.diff.section import Gate, Section, change, change_columns, status_of
from profetl.analysis.scope import Scope
from profetl.analysis.summary.benchmarks import SPLIT, settings
from profetl.analysis.units import counted, listed, written

_FIGURES = {"fps": "FPS", "avg_latency_ns": "latency", **SPLIT}
_KEYS = ("model", "threads", "cores")
_NODES = """
    SELECT name, round(avg(avg_ns))::BIGINT AS ns FROM benchmark_nodes JOIN benchmarks USING (card, run)
    WHERE model IS NOT DISTINCT FROM ?::TEXT AND threads IS NOT DISTINCT FROM ?::BIGINT
      AND cores IS NOT DISTINCT FROM ?::TEXT AND avg_ns NOTNULL GROUP BY name"""


def compare(old: Scope, new: Scope) -> Facts | None:
    pairs, unpaired = _pairs(old, new)
    runs = []
    for before, after in pairs:
        figures = {
            key.removesuffix("_ns"): change(before[key], after[key], "" if key == "fps" else "_ns")
            for key in _FIGURES
            if None not in (before[key], after[key]) and before[key] != after[key]
        }
        if figures:
            runs.append({"before": _setting(before), "after": _setting(after), "figures": figures})
    fewest = {
        before["model"]: (before, after) for before, after in sorted(pairs, key=lambda p: -(p[0]["threads"] or 0))
    }
    nodes = [node for pair in fewest.values() for node in _nodes(old, new, *pair)]
    nodes.sort(key=lambda node: (-abs(node["change_ns"]), node["name"]))
    if not (runs or nodes or unpaired):
        return None
    return {"runs": runs, "changed_nodes": len(nodes), "nodes": nodes[: old.top], "unpaired": unpaired}


def gates(old: Scope, new: Scope) -> list[Gate]:
    """The worst pair of runs decides, so that a gain with one thread cannot hide a loss with four."""
    pairs = _pairs(old, new)[0]
    times = {
        "latency": [(a["avg_latency_ns"], b["avg_latency_ns"]) for a, b in pairs],
        "time between frames": [(round(1e9 / a["fps"]), round(1e9 / b["fps"])) for a, b in pairs if _has_rates(a, b)],
    }
    worst = {name: max(filter(all, both), key=lambda p: p[1] / p[0], default=None) for name, both in times.items()}
    suffix = " at worst" if len(pairs) > 1 else ""
    return [Gate(name + suffix, *pair) for name, pair in worst.items() if pair]


def _has_rates(*runs: Facts) -> bool:
    return all((run["fps"] or 0) > 1e-9 for run in runs)


def _pairs(old: Scope, new: Scope) -> tuple[list[tuple[Facts, Facts]], list[Facts]]:
    """Runs are paired by model, threads and cores. Of these, what has one value on each side may differ."""
    sides = {"before": settings(old), "after": settings(new)}
    keys = [key for key in _KEYS if any(len({row[key] for row in rows}) > 1 for rows in sides.values())]
    before, after = ({tuple(row[key] for key in keys): row for row in rows} for rows in sides.values())
    lone = [
        _setting(row) | {"side": side}
        for side, own, other in (("before", before, after), ("after", after, before))
        for key, row in own.items()
        if key not in other
    ]
    return [(row, after[key]) for key, row in before.items() if key in after], lone


def _setting(row: Facts) -> Facts:
    return {key: row[key] for key in _KEYS}


def _nodes(old: Scope, new: Scope, before: Facts, after: Facts) -> list[Facts]:
    was, now = (
        {row["name"]: row["ns"] for row in scope.rows(_NODES, *_setting(run).values())}
        for scope, run in ((old, before), (new, after))
    )
    if not was or not now:
        return []
    return [
        {"name": name, "status": status_of(name, was, now)} | change(was.get(name, 0), now.get(name, 0))
        for name in was | now
        if was.get(name) != now.get(name)
    ]


def show(facts: Facts) -> list[Block]:
    rows = []
    for run in facts["runs"]:
        both = {
            key: dict.fromkeys(str(run[side][key]) for side in ("before", "after") if run[side][key]) for key in _KEYS
        }
        setting = {key: " -> ".join(values) or None for key, values in both.items()}
        for key, figure in run["figures"].items():
            name, suffix = _FIGURES.get(key) or _FIGURES[f"{key}_ns"], "" if key == "fps" else "_ns"
            cells = {word: written(figure[word + suffix], "ns" if suffix else "number") for word in ("before", "after")}
            rows.append(setting | cells | {"name": name, "change_ratio": figure["change_ratio"]})
            setting = {}
    columns = [Column("model", "model"), Column("threads", "threads", "id"), Column("cores", "cores", "id")]
    columns += [Column("name", "figure"), Column("before", "before", "id"), Column("after", "after", "id")]
    nodes = [node | {"status": None if node["status"] == "changed" else node["status"]} for node in facts["nodes"]]
    blocks: list[Block] = [
        Table([*columns, Column("change_ratio", "change", "fraction", signed=True)], rows),
        Table([Column("name", "node"), *change_columns(), Column("status", "status")], nodes),
    ]
    if facts["changed_nodes"] > len(nodes):
        blocks.append(Text(f"The largest {len(nodes):,} of {facts['changed_nodes']:,} changes in nodes.", "note"))
    for side in ("before", "after"):
        if lone := [run for run in facts["unpaired"] if run["side"] == side]:
            names = [f"{run['model'] or 'a model'} with {counted(run['threads'] or 0, 'thread')}" for run in lone]
            blocks.append(Text(f"Only {side}, so not compared: {listed(names)}.", "warning"))
    return blocks


SECTION = Section("benchmarks", "Horizon runs", compare, show, gates)
