"""What `verify` finds of one table."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from profetl.columns.arrays import Mask


@dataclass
class Comparison:
    card: str = ""
    export: str | None = None  # `db`, `text`, or one file of them
    table: str | None = None  # none for what concerns a whole card
    raw_rows: int = 0
    export_rows: int = 0
    compared_rows: int = 0
    shift_ns: int = 0  # by which all the export's times are later
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def result(self) -> str:
        return "differs" if self.differences else "same" if self.compared_rows else "not compared"

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"result": self.result}

    def count(self, rows: Mask, what: str, example: Callable[[int], str], *, is_harmless: bool = False) -> None:
        """Record that something holds for these rows, if there are any, with the first as an example."""
        if count := int(rows.sum()):
            first = example(int(np.argmax(rows)))
            line = f"{what} in 1 row: {first}" if count == 1 else f"{what} in {count:,} rows, such as {first}"
            (self.notes if is_harmless else self.differences).append(line)
