"""How the rows of one file of an export are found among those of another, as rules for `match_rows`."""

from profetl.columns.matching import InOrder, MatchRule, Nearest

_ROUNDING_NS = 250  # the step of a float that holds microseconds since 1970


def _by(*key: str) -> tuple[MatchRule, ...]:
    """The nearest row of the key, if the two overlap in time.

    A row whose time is lost, as to a spreadsheet, is matched by its order, and only if both files have the key equally
    often: a row with another's name would be worse than one with none.
    """
    return Nearest(key, max_gap_ns=_ROUNDING_NS, required=key[0]), InOrder(key, untimed_only=True, required=key[0])


BY_NAME = _by("name")
BY_TASK = _by("stream", "task_number")
# The subtasks of a task differ only in their context, which not every file gives.
BY_SUBTASK = _by("stream", "task_number", "context") + BY_TASK
