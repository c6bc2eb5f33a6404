"""The passes and layers that the order of the kernels shows."""

from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration

_ON_SCREEN = 2  # patterns of passes, and of layers in each
_MOST_BARS = 2000
_NOTABLY_SLOW = 1.5

# A pass that the window cuts is in no figure. Layers go by the pattern of their pass, too.
_WHOLE = """
    SELECT r.*, p.pattern AS pass_pattern FROM repeats AS r
    JOIN repeats AS p ON p.card = r.card AND p.kind = 'pass' AND p.number = r.pass_number
    WHERE NOT r.is_partial"""
_PATTERNS = f"""
    SELECT card, kind, pass_pattern, pattern, count(*) AS count, count(DISTINCT pass_number) AS passes,
           quantile_disc(kernel_count, 0.5) AS kernel_count, quantile_disc(dur_ns, 0.5) AS median_ns,
           max(dur_ns) AS max_ns, quantile_disc(kernel_ns, 0.5) AS median_kernel_ns, sum(kernel_ns) AS total_kernel_ns
    FROM ({_WHOLE}) GROUP BY ALL ORDER BY kind DESC, total_kernel_ns DESC, pass_pattern, pattern"""


def measure(scope: Scope) -> Facts | None:
    if not scope.has("repeats") or not (rows := scope.per_card(scope.rows(_PATTERNS))):
        return None
    passes = [row for row in rows if row["kind"] == "pass"]
    return {
        "is_inferred": True,
        "has_marked_steps": scope.has("steps", "step NOTNULL AND is_inferred IS NOT TRUE"),
        "card": max(passes, key=lambda row: row["total_kernel_ns"])["card"],  # the one that is shown
        "passes": passes,
        "layers": [row for row in rows if row["kind"] == "layer"],
    }


def show(facts: Facts) -> list[Block]:
    return [] if facts["has_marked_steps"] else _described(facts)


def _described(facts: Facts) -> list[Block]:
    passes, layers = ([row for row in facts[key] if row["card"] == facts["card"]] for key in ("passes", "layers"))
    texts = []
    for row in passes[:_ON_SCREEN]:
        text = f"{row['count']:,} pass{'es' * (row['count'] > 1)} of {row['kernel_count']:,} kernels, {_times(row)}."
        if row["max_ns"] > _NOTABLY_SLOW * row["median_ns"]:
            text += f" The slowest takes {duration(row['max_ns'])}."
        for layer in [layer for layer in layers if layer["pass_pattern"] == row["pattern"]][:_ON_SCREEN]:
            each = counted(round(layer["count"] / layer["passes"]), "layer")
            text += f" {each} of {layer['kernel_count']:,}, {_times(layer)}."
        texts.append(text)
    if others := sum(row["count"] for row in passes[_ON_SCREEN:]):
        texts[-1] += f" Passes of other kinds: {others:,}."
    card = f" on {passes[0]['called']}" if len(passes) < len(facts["passes"]) else ""
    return [Text(f"Inferred{card}: {text}") for text in texts]


def _times(row: Facts) -> str:
    each = " each" if row["count"] > 1 else ""
    return f"{duration(row['median_ns'])}{each} ({duration(row['median_kernel_ns'])} busy)"


def detail(scope: Scope, facts: Facts) -> list[Block]:
    note = "These repeat in the order of the kernels. Times are medians, and busy is the sum of the kernels' times."
    blocks = [*_described(facts), Text(note, "note")]
    main = next(row["pattern"] for row in facts["passes"] if row["card"] == facts["card"])
    for kind, title, condition in (
        ("pass", "Each pass", "true"),
        ("layer", "Each layer, as a mean over the passes of the costliest kind", f"pass_pattern = {main or 0}"),
    ):
        rows = scope.rows(f"""
            SELECT number, avg(least(kernel_ns, dur_ns)) AS kernels, avg(greatest(dur_ns - kernel_ns, 0)) AS other
            FROM ({_WHOLE}) WHERE card = {facts["card"]} AND kind = '{kind}' AND {condition}
            GROUP BY 1 ORDER BY 1 LIMIT {_MOST_BARS}""")
        if len(rows) > 1:
            series = {key: [row[key] for row in rows] for key in ("kernels", "other")}
            first = f" (the first {_MOST_BARS:,})" if len(rows) == _MOST_BARS else ""
            blocks.append(Bars(title + first, [str(row["number"]) for row in rows], series, "ns", kind))
    columns = [Column("called", "card"), Column("kind", "kind"), Column("pattern", "pattern", "id")]
    columns += [Column("count", "count", "count"), Column("kernel_count", "kernels", "count")]
    columns += [Column("median_ns", "median", "ns"), Column("median_kernel_ns", "busy", "ns")]
    rows = [*facts["passes"], *facts["layers"]][: scope.top]
    return [*blocks, Table([*columns, Column("max_ns", "slowest", "ns")], rows, "Kinds of pass and layer")]


SECTION = Section("repeats", "Passes and layers, inferred", measure, show, detail, is_postscript=True)
