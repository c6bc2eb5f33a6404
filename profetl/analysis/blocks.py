"""What a section shows. The terminal prints texts and tables; the report draws the charts too. Neither reads markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from profetl.analysis.units import Unit, written

# What a section measured, in types that JSON has.
Facts: TypeAlias = dict[str, Any]
Values: TypeAlias = Sequence[float | None]


class Moment(NamedTuple):
    """The part of the timeline that shows what a text says. `view` links to it."""

    cards: Sequence[int]
    step: int | None
    start_ns: int | None
    end_ns: int | None


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "verdict", "warning", "note"] = "plain"
    moment: Moment | None = None


class Column(NamedTuple):
    key: str
    title: str
    unit: Unit = "text"
    signed: bool = False

    def cell(self, row: Mapping[str, Any]) -> str:
        return written(row.get(self.key), self.unit, signed=self.signed)


@dataclass(frozen=True)
class Table:
    """Columns without any value are left out. Only the report shows `title`."""

    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    title: str = ""

    @property
    def filled(self) -> list[Column]:
        return [column for column in self.columns if any(row.get(column.key) is not None for row in self.rows)]


@dataclass(frozen=True)
class Bars:
    """One bar per label, stacked from the series. Long labels need `horizontal`."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Values]
    unit: Unit
    label_title: str = ""
    horizontal: bool = False


@dataclass(frozen=True)
class Lines:
    """Each series is its x and its y values. With `stepped`, a value holds until the next."""

    title: str
    series: Mapping[str, tuple[Values, Values]]
    unit: Unit
    x_title: str
    x_unit: Unit = "count"
    stepped: bool = False


@dataclass(frozen=True)
class Points:
    """One value per label, with the bound on its error."""

    title: str
    labels: Sequence[str]
    values: Values
    errors: Values
    unit: Unit
    label_title: str = ""


@dataclass(frozen=True)
class Trend:
    """A line for each series over evenly spaced labels, such as sizes or nights. A mark is a series and a position."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Values]
    unit: Unit
    label_title: str = ""
    marks: Sequence[tuple[str, int]] = ()


@dataclass(frozen=True)
class HeatMap:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Values]  # by row
    unit: Unit
    row_title: str
    column_title: str


class Dot(NamedTuple):
    label: str
    flops_per_byte: float
    flops_per_s: float
    total_ns: int


@dataclass(frozen=True)
class Roofline:
    """Each peak, in FLOP/s, and each bandwidth, in bytes/s, is a roof."""

    title: str
    series: Mapping[str, Sequence[Dot]]
    peaks: Sequence[float]
    bandwidths: Sequence[float]


Chart: TypeAlias = Bars | Lines | Points | Trend | HeatMap | Roofline
Block: TypeAlias = Text | Table | Chart
Sections: TypeAlias = Iterable[tuple[str, list[Block]]]  # each with its title
