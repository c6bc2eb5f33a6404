"""A card's communication summaries: by step as torch_npu has them, or flat as `msprof --analyze` writes them."""

import mmap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from profetl.ascend.groups import TOTAL
from profetl.diagnostics import Code
from profetl.writers.insight.card_folders import EXPORT_FOLDER
from profetl.writers.insight.cluster.text_form import write_card_json
from profetl.writers.insight.text.export import Export

REPEATED = Code(
    "insight.repeated_collectives",
    "info",
    "msprof's `communication.json` has one entry for a name, and a graph runs a collective of one name in every step.",
    "Insight is not affected: the trace and `cluster_analysis_output` have every run. msprof-analyze misses them.",
)

_ByStep = dict[str, dict[str, dict[str, msgspec.Raw]]]  # step, `p2p` or `collective`, name


def write_communication(export: Export) -> None:
    folder = export.root / EXPORT_FOLDER if export.has_framework else export.scratch / "by-step"
    folder.mkdir(parents=True, exist_ok=True)
    write_card_json(export.store, export.card, export.selection, folder, export.scratch)
    if export.has_framework:
        return
    for path in folder.iterdir():
        (export.root / "analyze").mkdir(parents=True, exist_ok=True)
        with path.open("rb") as source, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as content:
            repeated = _write_flat(export.root / "analyze" / path.name, content)
        if repeated:
            message = "collectives that run again under one name are not in `analyze/communication.json`"
            export.findings.append(REPEATED(message, count=repeated, card=export.id))


def _write_flat(path: Path, content: mmap.mmap) -> int:
    """Returns how many entries were left out because a reader would keep only the last of their name."""
    steps = msgspec.json.decode(content, type=_ByStep)
    entries = list(_link_totals(steps) if "matrix" in path.name else _operations(steps))
    uses = Counter(name for name, _ in entries)
    unique = [entry for entry in entries if uses[entry[0]] == 1]
    with path.open("wb") as file:
        file.write(b"{")
        for at, (name, value) in enumerate(unique):
            file.writelines((b"," if at else b"", msgspec.json.encode(name), b":", value))
        file.write(b"}")
    return len(entries) - len(unique)


def _operations(steps: _ByStep) -> Iterator[tuple[str, msgspec.Raw]]:
    return (entry for step in steps.values() for kind in step.values() for entry in kind.items() if entry[0] != TOTAL)


def _link_totals(steps: _ByStep) -> Iterator[tuple[str, msgspec.Raw]]:
    """msprof lists each collective's links. The tables keep a step's sum for each kind, which adds up the same."""
    for step, kinds in steps.items():
        for name, links in _operations({step: kinds}):
            kind, is_total, group = name.partition("-total@")
            if is_total:
                yield f"hcom_{kind}__{step}@{group}", links
