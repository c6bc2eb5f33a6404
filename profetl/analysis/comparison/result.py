"""A comparison, and its rows."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

import pyarrow as pa

from profetl.analysis.blocks import Facts
from profetl.analysis.comparison.request import Request
from profetl.formats.natural_order import in_natural_order

PER_LAUNCH = ("median_ns", "p95_ns", "mean_ns", "min_ns", "max_ns")
FIELDS = (
    dict.fromkeys(("title", "series", "op", "input_shapes"), pa.string())
    | dict.fromkeys(("launches", "median_ns", "p95_ns", "total_ns"), pa.int64())
    | {"spread": pa.float64()}
    | dict.fromkeys(("mean_ns", "min_ns", "max_ns", "steps", "per_step_ns", "step_ns"), pa.int64())
    | dict.fromkeys(("ratio", "change_ratio"), pa.float64())
    | {"metric": pa.string(), "start_ns": pa.int64(), "capture": pa.string(), "dataset": pa.string()}
)
_OF_CAPTURE = ("title", "series", "step_ns", "start_ns", "capture", "dataset")


def op_key(op: Facts) -> tuple[str, str | None]:
    return op["op"], op["input_shapes"]


@dataclass
class Comparison:
    request: Request
    captures: list[Facts]  # each with its `parameters`, and the rows of its `ops`, costliest first
    parameters: list[str]
    metric: str  # the key of the figure that ratios, pivots and the history use
    whole_metric: str  # the same for whole captures
    warnings: list[str]

    @property
    def has_lone_ops(self) -> bool:
        """Whether no capture has more than one op, so that the op stands for the capture."""
        return all(len(capture["ops"]) <= 1 for capture in self.captures)

    @property
    def tracks_captures(self) -> bool:
        """Whether a history judges whole captures. A total follows the number of launches, so only if asked to."""
        return self.whole_metric != "total_ns" or self.metric == "total_ns" or self.request.by == "capture"

    def rows(self, *, of_captures: bool = False, top: int | None = None) -> list[Facts]:
        """One for each capture and op, or for each capture."""
        if of_captures:
            return [capture | capture["parameters"] | {"metric": self.whole_metric} for capture in self.captures]
        return [
            op | {key: capture.get(key) for key in _OF_CAPTURE} | capture["parameters"] | {"metric": self.metric}
            for capture in self.captures
            for op in capture["ops"][:top]
        ]

    def keys(self, *, of_captures: bool = False) -> list[str]:
        """The columns that this request fills."""
        request = self.request
        is_absent = {
            "series": not request.history,
            "change_ratio": not request.history,
            "ratio": not request.baseline,
            "metric": not (request.history or request.baseline),
            "input_shapes": request.by != "shape" or of_captures,
        } | dict.fromkeys(("op", "spread", *PER_LAUNCH), of_captures)
        return ["title", *self.parameters, *(key for key in list(FIELDS)[1:] if not is_absent.get(key))]

    def table(self, top: int | None = None) -> pa.Table:
        of_captures = self.request.by == "capture"
        if self.request.pivot:
            keys, figures, rows = self.pivoted(of_captures=of_captures, top=top)
            types = {key: pa.int64() if key.endswith("_ns") else pa.float64() for key in figures}
        else:
            keys, types, rows = self.keys(of_captures=of_captures), {}, self.rows(of_captures=of_captures, top=top)
        types = {key: FIELDS.get(key) for key in keys} | types
        return pa.table({key: pa.array([row.get(key) for row in rows], kind) for key, kind in types.items()})

    def pivoted(self, *, of_captures: bool, top: int | None) -> tuple[list[str], dict[str, str], list[Facts]]:
        """The columns that name a row, the titles of those with figures, and the rows. Repeats give their median."""
        pivot = self.request.pivot or "title"
        keys = [] if pivot == "title" else [name for name in self.parameters if name != pivot]
        if not of_captures and not (self.has_lone_ops and keys):
            keys += ["op", "input_shapes"] if self.request.by == "shape" else ["op"]
        cells: dict[tuple[object, ...], dict[object, list[Facts]]] = defaultdict(lambda: defaultdict(list))
        # An op that is among the costliest of one capture is shown for all, as an empty cell means that it did not run.
        shown = {op_key(op) for capture in self.captures for op in capture["ops"][:top]}
        for row in self.rows(of_captures=of_captures):
            if row[pivot] is not None and (of_captures or op_key(row) in shown):
                cells[tuple(row[key] for key in keys)][row[pivot]].append(row)
        values = sorted({value for row in cells.values() for value in row}, key=_in_order)
        stems = {value: value if isinstance(value, str) else f"{pivot}_{value}" for value in values}
        metric = self.whole_metric if of_captures else self.metric
        figures = {"ns": metric} | ({"ratio": "ratio"} if self.request.baseline else {})
        rows = [
            dict(zip(keys, key, strict=True))
            | {"metric": metric}
            | {
                f"{stems[value]}_{suffix}": median_of(repeats, figure)
                for value, repeats in cells[key].items()
                for suffix, figure in figures.items()
            }
            for key in sorted(cells, key=lambda key: [*map(_in_order, key[: len(set(keys) & set(self.parameters))])])
        ]
        titles = {f"{stems[value]}_{suffix}": str(value) for suffix in figures for value in values}
        return [*keys, "metric"], titles, rows


def _in_order(value: object) -> tuple[float, tuple[str, ...]]:
    return (value, ()) if isinstance(value, (int, float)) else (0, in_natural_order(str(value)))


def median_of(rows: list[Facts], key: str) -> float | None:
    """The figure of repeated runs."""
    values = [row[key] for row in rows if row.get(key) is not None]
    return None if not values else round(median(values)) if key.endswith("_ns") else float(median(values))
