"""The files of a Perfetto or Chrome trace: one for each capture, or numbered parts with an index."""

import gzip
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import EARLIEST, LATEST
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import UsageError
from profetl.formats.file_names import distinct_stems
from profetl.writers import Options, WriteTask
from profetl.writers.timeline import parts
from profetl.writers.timeline.critical_path import with_critical_path
from profetl.writers.timeline.encoding import Bytes, Encoder, encoded
from profetl.writers.timeline.lanes import CRITICAL_PATH
from profetl.writers.timeline.preflight import check_layers, with_timestamps
from profetl.writers.timeline.projection import Projection, Style, collective_links
from profetl.writers.timeline.scope import Scope, scopes
from profetl.writers.timeline.sources import sources

TOO_LARGE = Code(
    "timeline.too_large",
    "warning",
    "A trace has more events than Perfetto can hold in a browser tab.",
    "Cut it with `profetl export` and `--max-size`, `--ranks`, `--steps`, `--time` or `--layers`.",
)
EMPTY = Code(
    "timeline.empty_selection",
    "warning",
    "The selected time and layers hold no slice and no sample, so no trace was written.",
    "Widen the selection. `--time` counts from the capture's start.",
)
PART_TOO_LARGE = Code(
    "timeline.part_too_large",
    "warning",
    "A part of a split trace is over `--max-size`, because what it holds cannot be divided further.",
    "Give a larger size, or leave out layers with `--layers`.",
)
BACKWARD_FLOWS = Code(
    "timeline.backward_flows",
    "info",
    "Some flows end at a slice that starts before their source, as when host and device clocks disagree.",
    "Perfetto draws a flow from the earlier slice to the later. The `flows` table has the true direction.",
)
NO_LINKS = Code(
    "timeline.no_matched_collectives",
    "warning",
    "`--link-collectives` found no collective with two members in the trace.",
    "Select at least two ranks of one communication group, and keep the Communication layer.",
)
MIXED_CLOCKS = Code(
    "timeline.mixed_clocks",
    "warning",
    "The cards of one trace count time from different origins, or lie too far apart for the format.",
    "Export the captures one by one, or move them together with `--offset`.",
)

# Perfetto needs about 300 bytes for a slice with few details, and a tab has 2 GB.
BROWSER_EVENTS = 5_000_000
BROWSER_BYTES = 1_000_000_000
SMALLEST_PART_BYTES = 10_000


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    style: Style
    encoder: Callable[[int, int], Encoder]  # from the number of groups and the earliest instant
    exact_span_ns: int = LATEST


def plan(store: Store, options: Options, trace: Format) -> list[WriteTask]:
    """A trace for each capture, or one for all the captures that the selection names."""
    if options.max_bytes is not None and options.max_bytes < SMALLEST_PART_BYTES:
        raise UsageError("--max-size is too small to hold a trace. Give a size with its unit, such as 500MB.")
    cards, findings = with_timestamps(store, options.selection.cards(store))
    check_layers(store, cards, options.layers, added=[CRITICAL_PATH])
    names = distinct_stems(card["capture"] for card in store.cards if card["capture"])
    traces: dict[str, list[CardRow]] = {}
    for card in cards:
        is_shared = len(names) < 2 or options.selection.captures
        traces.setdefault("trace" if is_shared else f"trace-{names.get(card['capture'], '_')}", []).append(card)
    tasks: list[WriteTask] = [partial(_write, trace, options, stem, cards) for stem, cards in traces.items()]
    return [*tasks, partial(report, findings)] if findings else tasks


def report(findings: list[Diagnostic], store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    """A task that writes nothing, and hands on what planning found."""
    return findings


def _write(
    trace: Format, options: Options, stem: str, cards: list[CardRow], store: Store, folder: Path, scratch: Path
) -> list[Diagnostic]:
    return _Trace(store, trace, options, cards, scratch).write(folder, stem)


class _Trace:
    def __init__(self, store: Store, kind: Format, options: Options, cards: list[CardRow], scratch: Path) -> None:
        self.kind, self.options, self.cards, self.scratch = kind, options, cards, scratch
        self.store, self.paths, self.findings = with_critical_path(store, cards, options, scratch)
        first, *others = scopes(store, cards, options.selection, options.layers)
        self.scopes = [replace(first, groups=(*first.groups, *self.paths)), *others]
        owners = [card for scope in self.scopes for group in scope.groups for card in group.owners]
        self.first_ns = min(_earliest(self.store, card) for card in owners)
        self.encoder = kind.encoder(len(cards) + len(self.paths), self.first_ns)
        self.links = 0

    def write(self, folder: Path, stem: str) -> list[Diagnostic]:
        divided = self._parts()
        suffix = self.kind.suffix + (".gz" if self.options.gzip else "")
        width = max(3, len(str(len(divided))))
        stems = [stem] if len(divided) == 1 else [f"{stem}.part{at + 1:0{width}}" for at in range(len(divided))]
        written = [self._write_file(folder / (name + suffix), part) for name, part in zip(stems, divided, strict=True)]
        entries = [entry for entry in written if entry]
        if not entries:
            return [*self.findings, EMPTY(f"{stem}{suffix} was not written, because nothing lies in the selection")]
        if len(divided) > 1:
            index = json.dumps({"parts": entries}, indent=1, ensure_ascii=False)
            (folder / f"{stem}{self.kind.suffix}.index.json").write_text(index + "\n", encoding="utf-8")
        if self.options.link_collectives and not self.links:
            self.findings.append(NO_LINKS("no collective has two members in the trace", file=stem + suffix))
        if len({card["clock"] for card in self.cards} - {None}) > 1:
            self.findings.append(MIXED_CLOCKS("its cards are on different kinds of clock", file=stem + suffix))
        elif max(card["end_ns"] or self.first_ns for card in self.cards) - self.first_ns > self.kind.exact_span_ns:
            message = "it spans so long that a viewer rounds the later times; --to perfetto keeps them exact"
            self.findings.append(MIXED_CLOCKS(message, file=stem + suffix))
        return self.findings

    def _parts(self) -> list[list[Scope]]:
        if self.options.max_bytes is None:
            return [self.scopes]
        links = collective_links(self.store, self.scopes) if self.options.link_collectives else None
        return parts.split(
            self.scopes,
            self.options.max_bytes - len(self.encoder.head() + self.encoder.tail()),
            lambda scope: Projection(self.store, scope, self.kind.style, self.scratch, links),
            lambda projection: sum(map(len, encoded(projection, self.encoder))),
        )

    def _write_file(self, path: Path, part: list[Scope]) -> dict[str, Any] | None:
        """Returns the file's entry in the index, or None if there was nothing to write."""
        links = collective_links(self.store, part) if self.options.link_collectives else None
        sizes: list[int] = []

        def pack(data: Bytes) -> Bytes:
            sizes.append(len(data))
            return gzip.compress(data, compresslevel=3, mtime=0) if self.options.gzip and len(data) else data

        events = backward = 0
        shown: dict[int, CardRow] = {}
        with path.open("wb") as file:
            file.write(pack(self.encoder.head()))
            for scope in part:
                projection = Projection(self.store, scope, self.kind.style, self.scratch, links)
                events, backward = events + projection.count, backward + projection.flows.backward
                shown |= {t.group.number: t.group.card for t in projection.tracks if t.group not in self.paths}
                file.writelines(encoded(projection, self.encoder, pack))
            file.write(pack(self.encoder.tail()))
        if not events:
            path.unlink()
            return None
        self.links += links.drawn if links else 0
        self._check_file(path.name, list(shown.values()), events, sum(sizes), backward)
        window = part[0].part
        return {
            "file": path.name,
            "bytes": path.stat().st_size,
            "events": events,
            "cards": [{key: card[key] for key in ("capture", "rank", "name")} for card in shown.values()],
            "start_ns": None if window.start_ns == EARLIEST else window.start_ns,
            "end_ns": None if window.end_ns == LATEST else window.end_ns,
        }

    def _check_file(self, name: str, cards: list[CardRow], events: int, size: int, backward: int) -> None:
        if backward:
            message = "flows that end before they start are drawn the other way round"
            self.findings.append(BACKWARD_FLOWS(message, file=name, count=backward))
        if self.options.max_bytes and size > self.options.max_bytes:
            self.findings.append(PART_TOO_LARGE(f"{size:,} bytes could not be divided further", file=name))
        if events > BROWSER_EVENTS or size > BROWSER_BYTES:
            fitting = min(size * BROWSER_EVENTS // events, BROWSER_BYTES) // 2
            command = ["profetl", "export", str(self.store.location), "--to", self.kind.name]
            if len({card["capture"] for card in self.store.cards}) > 1:
                command += ["--capture", ",".join(dict.fromkeys(card["capture"] or "" for card in cards))]
            command += ["--max-size", f"{max(fitting // 10**7 * 10, 1)}MB", "-o", "parts"]
            message = f"{events:,} events in {size / 1e6:,.0f} MB may be more than a browser can open. To cut it, run: "
            self.findings.append(TOO_LARGE(message + shlex.join(command), file=name))


def _earliest(store: Store, card: int) -> int:
    batches = (batch for s in sources(store, card) for batch in store.batches(s.table, s.times[:1], card))
    return min((int(batch[0].drop_null().to_numpy().min(initial=LATEST)) for batch in batches), default=LATEST)
