"""The figures of every capture of one dataset, and of its ops. One query measures all captures."""

from collections import defaultdict

import pyarrow as pa

from profetl.analysis import operators
from profetl.analysis.blocks import Facts
from profetl.analysis.comparison.request import Request
from profetl.analysis.scope import Scope
from profetl.analysis.whole_steps import whole_steps
from profetl.formats.sql import literal

# In a capture with steps, only the kernels of its steps count.
_KERNELS = """
    SELECT c.capture, k.card, k.kernel_type, k.name, k.input_shapes, k.dur_ns
    FROM typed_kernels AS k JOIN cards AS c USING (card) LEFT JOIN {steps} AS s USING (card, step)
    WHERE s.step NOTNULL OR c.capture NOT IN (SELECT capture FROM {stepped}) {past_warmup}"""
_PAST_WARMUP = """
    QUALIFY s.step NOTNULL OR row_number() OVER (kernel ORDER BY k.start_ns, k.id) > {launches}"""
_STATISTICS = """
    SELECT *, (quantiles[3] - quantiles[1]) / nullif(quantiles[2], 0) AS spread,
           round(quantiles[2])::BIGINT AS median_ns, round(quantiles[4])::BIGINT AS p95_ns
    FROM (
        SELECT capture, {op} AS op, {shapes} AS input_shapes, count(*) AS launches, sum(dur_ns) AS total_ns,
               round(avg(dur_ns))::BIGINT AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns,
               quantile_cont(dur_ns, [0.25, 0.5, 0.75, 0.95]) AS quantiles, list(DISTINCT card) AS cards
        FROM ({launches}) WHERE {wanted} GROUP BY ALL
    )"""
_REPORTED = """
    SELECT capture, op, NULL AS input_shapes, sum(count) AS launches, sum(total_ns) AS total_ns,
           round(sum(total_ns) / nullif(sum(count), 0))::BIGINT AS mean_ns, min(min_ns) AS min_ns,
           max(max_ns) AS max_ns, list(DISTINCT card) AS cards
    FROM (SELECT *, op_type AS op, op_type AS kernel_type, op_type AS name FROM op_type_statistics)
    WHERE is_reported AND capture NOT IN (SELECT capture FROM kernels JOIN cards USING (card))
      AND {wanted} GROUP BY ALL"""
_SIMULATED = pa.schema([("card", pa.int64()), ("operator", pa.string()), ("dur_ns", pa.int64())])


def measure(scope: Scope, request: Request) -> list[Facts]:
    """A row for each capture, whose `ops` are rows too."""
    store = scope.session.store
    steps, stepped = _steps(scope, request)
    ops: dict[str, list[Facts]] = defaultdict(list)
    for row in _ops(scope, request, steps, stepped):
        ops[row.pop("capture")].append(row)
    by_card: dict[str, list[Facts]] = defaultdict(list)
    for row in scope.rows(f"SELECT capture, card, count(*) AS steps, sum(device_ns) AS ns FROM {steps} GROUP BY ALL"):
        by_card[row["capture"]].append(row)
    cards = defaultdict(list)
    for card in scope.cards:
        cards[card["capture"]].append(card)
    return [
        {"capture": name, "title": store.title(name), "start_ns": store.capture_starts.get(name or "")}
        | {"is_damaged": any(card["status"] != "ok" for card in members)}
        | {"chips": {card["chip"] for card in members} - {None}}
        | _totals(ops[name or ""], by_card[name or ""], request)
        for name, members in cards.items()
    ]


def _steps(scope: Scope, request: Request) -> tuple[str, str]:
    """Tables of the steps past the warm-up, and of the captures whose kernels lie in steps."""
    whole = f"(FROM {whole_steps(scope)} WHERE {request.iterations is None})"
    steps = f"FROM {whole} QUALIFY row_number() OVER (PARTITION BY card ORDER BY step) > {request.warmup}"
    stepped = f"SELECT DISTINCT capture FROM {whole} SEMI JOIN kernels USING (card, step)"
    return scope.session.keep("compared_steps", steps), scope.session.keep("stepped", stepped)


def _ops(scope: Scope, request: Request, steps: str, stepped: str) -> list[Facts]:
    skipped = (
        f"count(*) OVER kernel * {request.warmup} // {request.iterations}" if request.iterations else request.warmup
    )
    past_warmup = "WINDOW kernel AS (PARTITION BY k.card, k.name, k.input_shapes)" + _PAST_WARMUP.format(
        launches=skipped
    )
    launches = _KERNELS.format(steps=steps, stepped=stepped, past_warmup=past_warmup if request.warmup else "")
    if scope.has("instructions"):  # a simulator runs no kernels
        simulated = [launch for launch in operators.launches(scope) if launch["is_simulated"] and launch["dur_ns"]]
        held = scope.session.hold("simulated", pa.Table.from_pylist(simulated, _SIMULATED))
        named = "coalesce(operator, 'unnamed')"
        launches += f""" UNION ALL
            SELECT capture, card, {named}, {named}, NULL, dur_ns FROM {held} JOIN cards USING (card)"""
    globs = [f"lower({key}) GLOB {literal(glob.lower())}" for glob in request.ops for key in ("kernel_type", "name")]
    wanted = f"({' OR '.join(globs) or 'true'})"
    op = "coalesce(name, 'unnamed')" if request.by == "name" else "kernel_type"
    shapes = "input_shapes" if request.by == "shape" else "NULL::TEXT"
    rows = scope.rows(_STATISTICS.format(op=op, shapes=shapes, launches=launches, wanted=wanted))
    if scope.has("reported_statistics") and not request.warmup:  # the vendor's totals cannot be cut
        rows += scope.rows(_REPORTED.format(wanted=wanted))
    return sorted(rows, key=lambda row: (-(row["total_ns"] or 0), row["op"] or "", row["input_shapes"] or ""))


def _totals(ops: list[Facts], by_card: list[Facts], request: Request) -> Facts:
    """A card whose export has only step figures must not lower the kernels' mean."""
    working = {card for op in ops for card in op["cards"]}
    steps = max((card["steps"] for card in by_card), default=None)
    periods = sum(card["steps"] for card in by_card if card["card"] in working)
    if request.iterations:
        steps = request.iterations - request.warmup
        periods = steps * len(working)
    timed = [op["total_ns"] for op in ops if op["total_ns"] is not None]
    whole: Facts = {
        "launches": sum(op["launches"] or 0 for op in ops) or None,
        "total_ns": sum(timed) if timed else None,
    }
    for row in (whole, *ops):
        row["steps"] = steps
        row["per_step_ns"] = round(row["total_ns"] / periods) if periods and row["total_ns"] is not None else None
    all_steps = sum(card["steps"] for card in by_card)
    return whole | {"step_ns": round(sum(card["ns"] for card in by_card) / all_steps) if by_card else None, "ops": ops}
