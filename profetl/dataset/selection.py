"""A part of a dataset, as `--capture`, `--ranks`, `--steps` and `--time` name it."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pyarrow.compute as pc

from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.titles import matching
from profetl.errors import UsageError

_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
EARLIEST, LATEST = -(2**62), 2**62


class Window(NamedTuple):
    """Aligned time, from `start_ns` up to but not including `end_ns`."""

    start_ns: int
    end_ns: int


ALWAYS = Window(EARLIEST, LATEST)


@dataclass(frozen=True)
class Selection:
    """An empty field selects everything. Ranks and steps are inclusive ranges."""

    captures: tuple[str, ...] = ()  # names, titles or globs
    ranks: tuple[tuple[int, int], ...] = ()
    steps: tuple[tuple[int, int], ...] = ()
    time_ns: tuple[int | None, int | None] | None = None  # from the capture's start

    @staticmethod
    def parse(
        capture: str | None = None, ranks: str | None = None, steps: str | None = None, time: str | None = None
    ) -> "Selection":
        captures = tuple(name.strip() for name in capture.split(",")) if capture else ()
        return Selection(captures, _ranges("--ranks", ranks), _ranges("--steps", steps), _times(time))

    def cards(self, store: Store) -> list[CardRow]:
        """The selected rows of `cards`. A card's host rows are in its `host_card`, which may not be among them."""
        captures = dict(matching(self.captures, store.titles.items())) if self.captures else None
        cards = [card for card in store.cards if captures is None or card["capture"] in captures]
        chosen = [card for card in cards if not self.ranks or _within(card["rank"], self.ranks)]
        if self.ranks and not chosen:
            present = ", ".join(map(str, sorted({c["rank"] for c in cards if c["rank"] is not None}))) or "none"
            raise UsageError(f"--ranks matches no card. The ranks present are: {present}.")
        return chosen

    @property
    def narrows_time(self) -> bool:
        return bool(self.steps) or self.time_ns not in (None, (None, None))

    def has_step(self, step: int | None) -> bool:
        return not self.steps or _within(step, self.steps)

    def windows(self, store: Store, card: CardRow) -> list[Window]:
        """The selected time on one card, sorted and disjoint. A step lasts until its last kernel or collective ends."""
        spans = self._step_spans(store, card["card"]) if self.steps else [ALWAYS]
        if self.time_ns:
            origin, (first, last) = store.capture_starts.get(card["capture"] or "") or 0, self.time_ns
            low, high = (EARLIEST if first is None else origin + first), (LATEST if last is None else origin + last)
            spans = [Window(max(start, low), min(end, high)) for start, end in spans]
        merged: list[Window] = []
        for start, end in sorted(span for span in spans if span.start_ns < span.end_ns):
            if merged and start <= merged[-1].end_ns:
                merged[-1] = Window(merged[-1].start_ns, max(end, merged[-1].end_ns))
            else:
                merged.append(Window(start, end))
        return merged

    def _step_spans(self, store: Store, card: int) -> list[Window]:
        present = store.step_numbers
        if not any(map(self.has_step, present)):
            listed = ", ".join(map(str, present)) or "none (convert with --step-marker to mark some)"
            raise UsageError(f"--steps matches no step. The steps present are: {listed}.")
        spans: dict[int, Window] = {}
        for table in ("steps", "kernels", "collectives"):
            rows = store.read(table, ["step", "start_ns", "dur_ns"], card).drop_null()
            rows = rows.append_column("end_ns", pc.add(rows["start_ns"], rows["dur_ns"]))
            for row in (
                rows.group_by("step", use_threads=False).aggregate([("start_ns", "min"), ("end_ns", "max")]).to_pylist()
            ):
                span = Window(row["start_ns_min"], row["end_ns_max"])
                known = spans.get(row["step"], span)
                spans[row["step"]] = Window(min(span.start_ns, known.start_ns), max(span.end_ns, known.end_ns))
        return [span for step, span in spans.items() if self.has_step(step)]


def _within(value: int | None, ranges: tuple[tuple[int, int], ...]) -> bool:
    return value is not None and any(first <= value <= last for first, last in ranges)


def _ranges(flag: str, text: str | None) -> tuple[tuple[int, int], ...]:
    if not text:
        return ()
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{flag} {text}: expected numbers and rising ranges, such as 0-7,12.")
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return tuple(ranges)


def _times(text: str | None) -> tuple[int | None, int | None] | None:
    if not text:
        return None
    moment = rf"\s*(?:(\d{{1,18}}(?:\.\d+)?)\s*({'|'.join(_UNITS_NS)})|(0))?\s*"
    if match := re.fullmatch(f"{moment}:{moment}", text):
        first, last = _moment_ns(*match.groups()[:3]), _moment_ns(*match.groups()[3:])
        if first is None or last is None or first < last:
            return first, last
    raise UsageError(f"--time {text}: expected START:END with units and START first, such as 1.5s:2s or 200ms:.")


def _moment_ns(number: str | None, unit: str, bare_zero: str | None) -> int | None:
    if number:
        return int(Decimal(number) * _UNITS_NS[unit])
    return 0 if bare_zero else None
