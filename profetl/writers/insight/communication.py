"""A card's communication summaries: by step as torch_npu has them, or flat as `msprof --analyze` writes them."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import msgspec

from profetl.vendor.groups import TOTAL
from profetl.writers.card_folders import EXPORT_FOLDER
from profetl.writers.cluster_analysis.text_form import write_card_json
from profetl.writers.insight.export import Export

_ByStep = dict[str, dict[str, dict[str, msgspec.Raw]]]  # step, `p2p` or `collective`, name


def write_communication(export: Export) -> None:
    folder = export.root / EXPORT_FOLDER if export.has_framework else export.scratch / "by-step"
    folder.mkdir(parents=True, exist_ok=True)
    write_card_json(export.store, export.card, export.selection, folder, export.scratch)
    for path in () if export.has_framework else folder.iterdir():
        (export.root / "analyze").mkdir(parents=True, exist_ok=True)
        with path.open("rb") as source, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as content:
            _write_flat(export.root / "analyze" / path.name, content)


def _write_flat(path: Path, content: mmap.mmap) -> None:
    steps = msgspec.json.decode(content, type=_ByStep)
    entries = _link_totals(steps) if "matrix" in path.name else _operations(steps)
    with path.open("wb") as file:
        file.write(b"{")
        for at, (name, value) in enumerate(entries):
            file.writelines((b"," if at else b"", msgspec.json.encode(name), b":", value))
        file.write(b"}")


def _operations(steps: _ByStep) -> Iterator[tuple[str, msgspec.Raw]]:
    return (entry for step in steps.values() for kind in step.values() for entry in kind.items() if entry[0] != TOTAL)


def _link_totals(steps: _ByStep) -> Iterator[tuple[str, msgspec.Raw]]:
    """msprof lists each collective's links. The tables keep a step's sum for each kind, which adds up the same."""
    for step, kinds in steps.items():
        for name, links in _operations({step: kinds}):
            kind, is_total, group = name.partition("-total@")
            if is_total:
                yield f"hcom_{kind}__{step}@{group}", links
