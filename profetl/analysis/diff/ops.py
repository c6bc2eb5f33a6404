"""The kernels and collectives that changed, appeared or vanished, ranked by the time that each explains."""

from functools import partial

from profetl.analysis.blocks import Column, Facts
from profetl.analysis.diff import ranking
from profetl.analysis.diff.basis import Side, per_step, work
from profetl.analysis.diff.ranking import Means
from profetl.analysis.diff.section import Section

# `hcom_allReduce_` and NCCL's `allreduce` or `_allgather_base` are one collective.
_NEUTRAL = "regexp_replace(lower({}), '^hcom_|^nccl:|_base$|_into_tensor.*|_coalesced$|_', '', 'g')"


def kernels(by_shape: bool, old: Side, new: Side) -> Facts | None:
    if by_shape and not all(side.has("kernels", "input_shapes NOTNULL") for side in (old, new)):
        return None
    before, after = (kernel_means(side, per_step(old, new), by_shape=by_shape) for side in (old, new))
    if not (before and after):
        return None  # not collected, rather than gone
    return ranking.rank(["op_type", "input_shapes"][: 1 + by_shape], before, after, old.top)


def kernel_means(side: Side, stepwise: bool, *, by_shape: bool) -> Means:
    keys = {"op_type": "kernel_type"} | ({"input_shapes": "input_shapes"} if by_shape else {})
    return _means(side, "kernels", keys, stepwise)


def collectives(old: Side, new: Side) -> Facts | None:
    # Where a side has no types, names stand in on both.
    has_types = all(side.has("collectives", "op_type NOTNULL") for side in (old, new) if side.has("collectives"))
    name = f"coalesce({'op_type, ' * has_types}name, 'unnamed')"
    for key in (name, _NEUTRAL.format(name)):
        before, after = (_means(side, "collectives", {"op_type": key}, per_step(old, new)) for side in (old, new))
        if before.keys() & after.keys() or not (before and after):
            break
    if not (before and after) and not (old.has("kernels") and new.has("kernels")):
        return None
    return ranking.rank(["op_type"], before, after, old.top)


def _means(side: Side, table: str, keys: dict[str, str], stepwise: bool) -> Means:
    source, periods = work(side, table, stepwise=stepwise)
    if not periods:
        return {}
    named = ", ".join(f"{sql} AS {key}" for key, sql in keys.items())
    totals = "coalesce(sum(runs), 0) AS n, coalesce(sum(dur_ns), 0) AS ns"
    return ranking.means(side.cached_rows(f"SELECT {named}, {totals} FROM {source} GROUP BY ALL"), list(keys), periods)


_show = partial(ranking.show, [Column("op_type", "op type"), Column("input_shapes", "input shapes")], "")

TYPES = Section("op_types", "Ops by type", partial(kernels, False), _show)
SHAPES = Section("op_shapes", "Ops by type and shape", partial(kernels, True), _show)
COLLECTIVES = Section("collectives", "Collectives, waiting included", collectives, _show)
