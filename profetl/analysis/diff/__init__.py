"""What changed from one dataset to another. A new topic is one module with a `SECTION`, and one line here."""

from collections.abc import Iterator

from profetl.analysis.blocks import Block, Facts, Text
from profetl.analysis.diff import benchmarks, memory, operators, ops, time_split
from profetl.analysis.diff.basis import caveats, per_step
from profetl.analysis.diff.section import change
from profetl.analysis.scope import Scope, by_capture, opened
from profetl.analysis.units import listed, percent, share_from, written
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.errors import ProfetlError

SECTIONS = (
    time_split.SECTION,
    ops.TYPES,
    ops.SHAPES,
    ops.COLLECTIVES,
    memory.SECTION,
    operators.SECTION,
    benchmarks.SECTION,
)

Side = tuple[Store, Selection]


def compare(before: Side, after: Side, top: int, fail_above: str | None = None) -> Facts:
    limit = None if fail_above is None else share_from("--fail-above", fail_above)
    comparisons = []
    for first, second in _pairs(before, after):
        with opened(before[0], first, top) as old, opened(after[0], second, top) as new:
            comparisons.append(_comparison(old, new, limit))
    if limit is not None and not all(comparison["gates"] for comparison in comparisons):
        raise ProfetlError("--fail-above has nothing to judge: the two sides share neither steps nor kernel times.")
    failed = any(gate["failed"] for comparison in comparisons for gate in comparison["gates"])
    return {"fail_above": limit, "failed": failed, "comparisons": comparisons}


def _comparison(old: Scope, new: Scope, limit: float | None) -> Facts:
    gates: list[Facts] = [
        {"name": gate.name} | change(gate.before_ns, gate.after_ns)
        for section in SECTIONS
        for gate in section.gates(old, new)
        if gate.before_ns
    ]
    return {
        "before": _described(old),
        "after": _described(new),
        "per": "step" if per_step(old, new) else "window",
        "caveats": caveats(old, new),
        "gates": [gate | {"failed": limit is not None and gate["change_ratio"] > limit} for gate in gates],
        "changes": {section.key: facts for section in SECTIONS if (facts := section.compare(old, new)) is not None},
    }


def _described(scope: Scope) -> Facts:
    return {"captures": list(dict.fromkeys(card["capture"] for card in scope.cards)), "cards": len(scope.cards)}


def _pairs(before: Side, after: Side) -> list[tuple[Selection, Selection]]:
    """Captures are paired by name, else in their order. Unequal numbers of them are pooled on each side."""
    old, new = by_capture(*before), by_capture(*after)
    if old.keys() == new.keys():
        return [(old[name], new[name]) for name in old]
    return list(zip(old.values(), new.values(), strict=True)) if len(old) == len(new) else [(before[1], after[1])]


def brief(comparison: Facts, limit: float | None) -> Iterator[tuple[str, list[Block]]]:
    """The title and the blocks of each section."""
    changes, gates = comparison["changes"], comparison["gates"]
    moves = [f"{gate['name']} {written(gate['change_ratio'], 'fraction', signed=True)}" for gate in gates]
    if changes:
        verdict = f"{listed(moves).capitalize()}." if moves else "The two differ."
    else:
        verdict = "No differences." if gates else "No differences found, but the sides share no step or kernel times."
    yield "", [Text(verdict, "verdict"), *(Text(caveat, "warning") for caveat in comparison["caveats"])]
    yield from ((section.title, section.show(changes[section.key])) for section in SECTIONS if section.key in changes)
    if limit is not None:
        over = [gate["name"] for gate in gates if gate["failed"]]
        outcome = f"FAILED: {' and '.join(over)} grew" if over else "Passed: nothing grew"
        yield "", [Text(f"{outcome} by more than {percent(limit)}.", "verdict")]
