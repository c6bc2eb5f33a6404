"""The PMU columns, which both of Insight's forms list by name, so that a new one needs no code."""

from profetl import schema


def metric_columns() -> list[str]:
    """The columns of `kernel_metrics` that hold a measurement. Insight has no place for a text or an instant there."""
    columns = schema.table("kernel_metrics").columns
    return [c.name for c in columns if c.type in ("int", "float") and c.name not in ("card", "rank", "id")]
