"""The times of a job that `--fail-above` judges.

Slower kernels can hide in a host-bound step's free time, so they have a gate of their own. Without steps, a window's
length is the user's choice. Then only kernels are judged: by their total, and by their time per launch, since a run
that is a third as long and twice as slow has the smaller total.
"""

import math

from profetl.analysis.blocks import Facts
from profetl.analysis.diff import time_split
from profetl.analysis.diff.basis import Side, is_reported, per
from profetl.analysis.diff.ops import kernel_means
from profetl.analysis.diff.section import Gate
from profetl.analysis.whole_steps import whole_steps

PER_LAUNCH = "kernel time per launch"

# A kernel's first launches are warm-up, and would make the shorter run seem the slower. So the later half is judged.
_LAUNCHES = """
    SELECT kernel_type, shapes, count(*) AS launches, sum(dur_ns) AS ns, avg(dur_ns) FILTER (is_late) AS launch_ns
    FROM (
        SELECT kernel_type, {shapes} AS shapes, dur_ns,
               row_number() OVER (kernel ORDER BY start_ns, id) > count(*) OVER kernel // 2 AS is_late
        FROM typed_kernels WHERE dur_ns NOTNULL WINDOW kernel AS (PARTITION BY card, name, {shapes})
    ) GROUP BY ALL"""
_REPORTED = """
    SELECT op_type AS kernel_type, NULL AS shapes, sum(count) AS launches, sum(total_ns) AS ns,
           sum(total_ns) / sum(count) AS launch_ns
    FROM op_type_statistics WHERE total_ns NOTNULL AND count > 0 GROUP BY ALL"""
# The cards of a job keep pace, so a step is one sample however many they are.
_SCATTER = """
    SELECT count(*) AS steps, var_samp(ns) AS variance FROM (SELECT avg(ns) AS ns FROM ({}) GROUP BY capture, step)"""


def gates(old: Side, new: Side) -> list[Gate]:
    figures, basis = time_split.both(old, new), per(old, new)
    if basis == "step":
        devices = [f"SELECT capture, step, device_ns AS ns FROM {rows}" for rows in time_split.periods(old, new)]
        samples = {"device": devices, "kernel": [_kernels_by_step(side) for side in (old, new)]}
        return [
            Gate(f"{key} time per step", *figures[key], _noise_ns(old, new, queries))
            for key, queries in samples.items()
            if key in figures
        ]
    if "kernel" not in figures:
        return []
    if basis == "iteration":
        return [Gate("kernel time per iteration", *figures["kernel"])]
    return [Gate("total kernel time", *figures["kernel"]), *_per_launch(old, new, figures["kernel"][0])]


def _per_launch(old: Side, new: Side, total_ns: int) -> list[Gate]:
    """The baseline's kernel time, had the kernels that both sides share run at their new speed.

    The rest is unlike work, and stays as it was. With the same launches on both sides, the total says all.
    """
    has_shapes = all(side.has("kernels", "input_shapes NOTNULL") for side in (old, new))
    means = (kernel_means(side, False, by_shape=has_shapes) for side in (old, new))
    was, now = ({key: runs for key, (runs, _) in side.items()} for side in means)
    if was == now:
        return []
    before, after = (_launches(side, "input_shapes" if has_shapes else "NULL::TEXT") for side in (old, new))
    if not (shared := [key for key in before if key in after and before[key]["launch_ns"]]):
        return []
    gained = sum(before[key]["ns"] * (after[key]["launch_ns"] / before[key]["launch_ns"] - 1) for key in shared)
    return [Gate(PER_LAUNCH, total_ns, round(total_ns * (1 + gained / sum(row["ns"] for row in before.values()))))]


def _launches(side: Side, shapes: str) -> dict[tuple[str, str | None], Facts]:
    rows = side.rows(_REPORTED if is_reported(side) else _LAUNCHES.format(shapes=shapes))
    return {(row["kernel_type"], row["shapes"]): row for row in rows}


def _kernels_by_step(side: Side) -> str:
    steps = f"{whole_steps(side)} USING (card, step)"
    return f"SELECT capture, step, sum(dur_ns) AS ns FROM kernels JOIN {steps} GROUP BY capture, card, step"


def _noise_ns(old: Side, new: Side, samples: list[str]) -> int | None:
    """Half the width of Welch's 95% interval for the difference of the means. None unless both have several steps."""
    sides = [side.row(_SCATTER.format(query)) for side, query in zip((old, new), samples, strict=True)]
    if any(side["variance"] is None for side in sides):
        return None
    errors = [side["variance"] / side["steps"] for side in sides]
    if not any(errors):
        return 0
    freedom = sum(errors) ** 2 / sum(error**2 / (side["steps"] - 1) for error, side in zip(errors, sides, strict=True))
    student = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**5  # to within 1%
    return round(student * math.sqrt(sum(errors)))
