"""The table that the rules about kernels read: a row for the kernels of one card that are alike."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from profetl.analysis.findings.rules.op_times import moments, op_times
from profetl.analysis.findings.rules.rule import LEAST_SAVING
from profetl.analysis.findings.rules.runs import Runs, find_runs
from profetl.analysis.rates import kept_peaks, kept_rates
from profetl.analysis.replay.model import Model, required_model
from profetl.analysis.replay.ops import card_ids, columns
from profetl.analysis.scope import Scope
from profetl.columns.arrays import ints
from profetl.columns.joins import gather, lookup
from profetl.columns.segments import heaviest, sums

LONG_KERNEL_NS = 20_000  # in a shorter one, starting up outweighs how the cores are used

_ALIKE = "card, name, op_type, core_type, block_num, input_shapes, input_dtypes"
_KEY = f"(hash({_ALIKE}) >> 1)::BIGINT"

_GROUPS = """
    SELECT {key} AS key, {alike}, kernel_type, input_formats, output_shapes, family, peak_share, memory_share,
           intensity, busy_share
    FROM (
        SELECT g.*, coalesce(g.op_type, t.kernel_type, 'unnamed') AS kernel_type
        FROM (SELECT DISTINCT {alike} FROM kernels WHERE {chosen}) AS g LEFT JOIN kernel_types AS t USING (name)
    ) AS g LEFT JOIN (
        SELECT card AS rate_card, kernel_type AS rate_type, input_shapes AS rate_shapes, input_dtypes AS rate_dtypes,
               min(input_formats) AS input_formats, min(output_shapes) AS output_shapes, min(family) AS family,
               sum(peak_share * total_ns) / sum(total_ns) AS peak_share, min(flops / nullif(bytes, 0)) AS intensity,
               max(memory_share) AS memory_share, avg(busiest_pipe_share) AS busy_share
        FROM {rates} GROUP BY ALL
    ) ON (card, kernel_type, input_shapes, input_dtypes) IS NOT DISTINCT FROM
         (rate_card, rate_type, rate_shapes, rate_dtypes)"""

# A matrix product reads its inputs' rows in units of 512 bytes. Attention works on tiles of 128 x 128, and keeps its
# softmax's statistics as batch x heads x queries x 8.
_TABLE = r"""
    WITH shaped AS (
        SELECT *, total_ns / count AS mean_ns, sum(total_ns) OVER (PARTITION BY card) AS kernel_ns,
               sum(total_ns) OVER alike / sum(total_ns) OVER (PARTITION BY card) AS type_share,
               nullif(sum(fused_ns) OVER alike, 0) AS type_fused_ns,
               CASE WHEN family IN ('matmul', 'grouped_matmul') THEN [
                   size for size in [
                       TRY_CAST(regexp_extract(split_part(input_shapes, ';', n), '\d+$') AS BIGINT) for n in [1, 2]
                       if split_part(coalesce(input_formats, ''), ';', n) NOT LIKE 'FRACTAL%'
                   ] if size % CASE WHEN input_dtypes SIMILAR TO '(DT_)?FLOAT(32)?;.*' THEN 128 ELSE 256 END > 0
               ][1] END AS odd_axis,
               CASE WHEN family = 'attention'
                    THEN TRY_CAST(split(split_part(input_shapes, ';', 1), ',') AS BIGINT[]) END AS query,
               CASE WHEN family = 'attention' THEN TRY_CAST(regexp_extract(
                   concat(output_shapes, ';', input_shapes, ';'), '(?:^|;)\d+,(\d+),(\d+),8;', ['heads', 'tokens']
               ) AS STRUCT(heads BIGINT, tokens BIGINT)) END AS statistics
        FROM {times} JOIN {groups} USING (key, card)
        WINDOW alike AS (PARTITION BY card, kernel_type)
    ), sized AS (
        SELECT *, statistics.tokens AS tokens,
               CASE WHEN len(query) = 4 THEN query[4] ELSE query[3] // statistics.heads END AS head_size,
               odd_axis NOTNULL OR coalesce(head_size % 128 > 0 OR tokens % 128 > 0, false) AS is_unaligned,
               mean_ns >= {long} AND intensity >= 256 AS is_heavy  -- else memory bounds it, whatever its sizes
        FROM shaped
    )
    SELECT sized.*, CASE
               WHEN core_type IN ('AI_CORE', 'MIX_AIC') THEN p.cube_cores
               WHEN core_type IN ('AI_VECTOR_CORE', 'MIX_AIV')  -- the large chips have two for each cube core
                   THEN coalesce(c.vector_cores, CASE WHEN p.cube_cores >= 20 THEN 2 * p.cube_cores END)
           END AS cores,
           nullif(block_num, 0) / (ceil(block_num / cores) * cores) AS core_share,
           sum(peak_share * total_ns) FILTER (is_aligned) OVER same_family
               / sum(total_ns) FILTER (is_aligned) OVER same_family AS aligned_share
    FROM (SELECT *, is_heavy AND NOT is_unaligned AND peak_share NOTNULL AS is_aligned FROM sized) AS sized
    JOIN {peaks} AS p USING (card) JOIN cards AS c USING (card)
    WINDOW same_family AS (PARTITION BY card, CASE family WHEN 'attention' THEN kernel_type ELSE family END)"""


class _Kernels(NamedTuple):
    groups: str  # names a table
    times: pa.Table  # of each group
    runs: Runs


def kernel_groups(model: Model) -> str | None:
    """Its times leave out the kernels of `fusible_runs`, but for `total_ns` and `fused_ns`."""
    if not (kernels := model.scope.once(_read)):
        return None
    scope = model.scope
    times = scope.session.hold("kernel_group_times", kernels.times)
    return _TABLE.format(times=times, groups=kernels.groups, long=LONG_KERNEL_NS, peaks=scope.of_whole(kept_peaks))


def fusible_runs(model: Model) -> str | None:
    if not (kernels := model.scope.once(_read)) or not len(kernels.runs.table):
        return None
    return f"SELECT * FROM {model.scope.session.hold('fusible_runs', kernels.runs.table)}"


def _read(scope: Scope) -> _Kernels | None:
    model = required_model(scope)
    ops, times = model.ops, op_times(model)
    op = np.flatnonzero(times.is_kernel)
    if (times.path + times.gap)[op].sum() < LEAST_SAVING * model.total_ns:
        return None
    cards = ", ".join(map(str, card_ids(scope)[np.unique(ops.card[op])].tolist()))
    chosen = f"card IN ({cards}) AND start_ns <= {ops.start[op].max()}"
    groups = scope.session.keep(
        "kernel_groups", _GROUPS.format(key=_KEY, alike=_ALIKE, chosen=chosen, rates=scope.of_whole(kept_rates))
    )
    types = scope.session.read(f"SELECT key, kernel_type, family, core_type FROM {groups}")
    found = columns(scope, f"SELECT card, id, {_KEY} AS key FROM kernels WHERE {chosen}")
    row = lookup(ops.id * len(scope.cards) + ops.card, found["id"] * len(scope.cards) + found["card"])
    group = np.where(times.is_kernel, gather(lookup(found["key"], ints(types["key"])), row), -1)

    runs = find_runs(model, types, group)
    op = op[group[op] >= 0]
    present, group = np.unique(group[op], return_inverse=True)
    is_free = ~runs.is_claimed[op]
    figures = {
        "count": np.ones_like(op),
        "total_ns": ops.dur[op],
        "fused_ns": ops.dur[op] * ~is_free,
        "path_ns": times.path[op] * is_free,
        "device_ns": times.device[op] * is_free,
    }
    shown = op[heaviest(figures["path_ns"], group, len(present))]
    totals = {name: sums(values, group, len(present)) for name, values in figures.items()}
    table = pa.table({"key": types["key"].take(present)} | totals | moments(model, shown, shown))
    return _Kernels(groups, table, runs)
