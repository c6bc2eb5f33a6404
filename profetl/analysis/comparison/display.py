"""A comparison as blocks."""

from collections.abc import Iterator

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.comparison import charts
from profetl.analysis.comparison.result import PER_LAUNCH, Comparison
from profetl.analysis.units import counted, listed, utc, written

_COLUMNS = {
    column.key: column
    for column in (
        Column("title", "capture"),
        Column("start", "start (UTC)"),
        Column("op", "op"),
        Column("input_shapes", "input shapes"),
        Column("launches", "launches", "count"),
        *(Column(key, key.removesuffix("_ns"), "ns") for key in (*PER_LAUNCH, "total_ns")),
        Column("spread", "spread", "fraction"),
        Column("steps", "steps", "count"),
        Column("per_step_ns", "per step", "ns"),
        Column("step_ns", "step", "ns"),
        Column("ratio", "ratio", "number"),
        Column("change_ratio", "change", "fraction", signed=True),
    )
}
_OF_CAPTURES = {"total_ns": "kernel time", "per_step_ns": "kernel time per step"}
_MOST_CHANGES_NAMED = 3


def brief(comparison: Comparison, top: int) -> Iterator[tuple[str, list[Block]]]:
    """The title and the blocks of each section. `top` is the number of ops of each capture."""
    request = comparison.request
    opening: list[Block] = [Text(_verdict(comparison), "verdict")] if request.history else []
    if opening := opening + [Text(text, "warning") for text in comparison.warnings]:
        yield "", opening
    has_steps = any(capture["step_ns"] for capture in comparison.captures)
    shows_captures = request.by == "capture" or has_steps or not comparison.has_lone_ops
    if shows_captures and (request.by == "capture" or request.pivot != "title"):
        yield "Captures", _blocks(comparison, top, of_captures=True)
    if request.by == "capture":
        return
    if request.history and shows_captures:
        if changed := [row for row in comparison.rows() if row.get("change_ratio") is not None]:
            yield "Ops that changed", [_table(comparison, changed, of_captures=False)]
    elif any(capture["ops"] for capture in comparison.captures):
        yield "Ops", _blocks(comparison, top, of_captures=False)


def detailed(comparison: Comparison, top: int) -> Iterator[tuple[str, list[Block]]]:
    """The same with charts."""
    sections = list(brief(comparison, top))
    drawn = charts.history(comparison) if comparison.request.history else charts.sweep(comparison)
    at = int(bool(comparison.request.history or comparison.warnings))
    sections.insert(at, ("History" if comparison.request.history else "Sweep", list(drawn)))
    return iter(sections)


def _verdict(comparison: Comparison) -> str:
    marked = []
    for capture in comparison.captures:
        ops = [] if comparison.request.by == "capture" else capture["ops"]
        changed = [op for op in ops if op.get("change_ratio") is not None]
        moves = [f"{op['op']} {_signed(op)}" for op in changed]
        if capture.get("change_ratio") is not None and (len(ops) != 1 or not changed):
            moves.insert(0, f"{charts.METRICS[comparison.whole_metric]} {_signed(capture)}")
        if moves:
            marked.append(f"{capture['title']} ({listed(moves, _MOST_CHANGES_NAMED)})")
    captures = counted(len(comparison.captures), "capture")
    return f"Changed in {len(marked):,} of {captures}: {listed(marked)}." if marked else f"No change in {captures}."


def _signed(row: Facts) -> str:
    return written(row["change_ratio"], "fraction", signed=True)


def _blocks(comparison: Comparison, top: int, *, of_captures: bool) -> list[Block]:
    request = comparison.request
    metric = charts.METRICS[comparison.whole_metric if of_captures else comparison.metric]
    metric = metric.replace("step", "iteration") if request.iterations else metric
    notes = []
    if request.pivot:
        keys, figures, rows = comparison.pivoted(of_captures=of_captures, top=top)
        columns = [_COLUMNS.get(key) or Column(key, key) for key in keys if key != "metric"]
        columns += [
            Column(key, title, "ns") if key.endswith("_ns") else Column(key, f"{title} ratio", "number")
            for key, title in figures.items()
        ]
        table = Table(columns, rows)
        notes.append(f"Each figure is the {metric}.")
        if not of_captures and comparison.metric in PER_LAUNCH and _are_uneven(comparison):
            notes.append("The captures run different kernels, and not as often: --metric total says which is faster.")
    else:
        table = _table(comparison, comparison.rows(of_captures=of_captures, top=top), of_captures=of_captures)
        if request.baseline or (request.history and (not of_captures or comparison.tracks_captures)):
            notes.append(f"{'Ratios' if request.baseline else 'Changes'} are of the {metric}.")
    if not of_captures and any(len(capture["ops"]) > top for capture in comparison.captures):
        notes.append(f"The costliest {top:,} ops of each capture; --top shows more.")
    return [table, *(Text(note, "note") for note in notes)]


def _are_uneven(comparison: Comparison) -> bool:
    ops = [op for capture in comparison.captures for op in capture["ops"]]
    return comparison.has_lone_ops and all(len({op[key] for op in ops}) > 1 for key in ("op", "launches"))


def _table(comparison: Comparison, rows: list[Facts], *, of_captures: bool) -> Table:
    hidden = {"mean_ns", "min_ns", "max_ns", "step_ns", "steps"} - {comparison.metric} if not of_captures else set()
    keys = [key for key in comparison.keys(of_captures=of_captures) if key not in hidden]
    if comparison.request.history:
        keys.insert(1, "start")
    columns = [_COLUMNS.get(key) or Column(key, key) for key in keys if key in (*_COLUMNS, *comparison.parameters)]
    if of_captures:
        columns = [column._replace(title=_OF_CAPTURES.get(column.key, column.title)) for column in columns]
    if comparison.request.iterations:
        columns = [column._replace(title=column.title.replace("step", "iteration")) for column in columns]
    return Table(columns, [row | {"start": utc(row["start_ns"])} for row in rows])
