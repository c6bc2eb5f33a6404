"""What changed from one dataset to another. A new topic is one module with a `SECTION`, and one line in `sections`."""

from typing import NamedTuple

from profetl.analysis.blocks import Facts
from profetl.analysis.diff.basis import Side, per
from profetl.analysis.diff.caveats import caveats, shares_kernels, unlike
from profetl.analysis.diff.gates import gates
from profetl.analysis.diff.section import Gate, change
from profetl.analysis.diff.sections import SECTIONS
from profetl.analysis.scope import by_capture, opened
from profetl.analysis.units import share_from
from profetl.analysis.whole_steps import whole_steps
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.errors import ProfetlError


class Operand(NamedTuple):
    store: Store
    selection: Selection
    iterations: int | None = None


def compare(before: Operand, after: Operand, top: int, fail_above: str | None = None) -> Facts:
    limit = None if fail_above is None else share_from("--fail-above", fail_above)
    pairs, unpaired = _pairs(before, after)
    comparisons = []
    for first, second in pairs:
        with opened(before.store, first, top) as old, opened(after.store, second, top) as new:
            sides = Side(old.session, top, before.iterations), Side(new.session, top, after.iterations)
            comparisons.append(_comparison(*sides, limit))
    if limit is not None and (lacking := [it for it in comparisons if not it["gates"]]):
        where = f" in {lacking[0]['after']['titles'][0]}" if len(comparisons) > 1 else ""
        raise ProfetlError(
            f"--fail-above has nothing to judge{where}: the two sides share neither steps nor kernel times."
        )
    failed = any(gate["failed"] for comparison in comparisons for gate in comparison["gates"])
    return {"fail_above": limit, "failed": failed, "comparisons": comparisons, "unpaired": unpaired}


def _comparison(old: Side, new: Side, limit: float | None) -> Facts:
    found = [*gates(old, new), *(gate for section in SECTIONS for gate in section.gates(old, new))]
    return {
        "before": _described(old),
        "after": _described(new),
        "per": per(old, new),
        "caveats": caveats(old, new),
        "not_comparable": list(unlike(old, new)),
        "shares_kernels": shares_kernels(old, new),
        "gates": [_judged(gate, limit) for gate in found if gate.before_ns],
        "changes": {section.key: facts for section in SECTIONS if (facts := section.compare(old, new)) is not None},
    }


def _judged(gate: Gate, limit: float | None) -> Facts:
    figures = change(gate.before_ns, gate.after_ns)
    is_noise = None if gate.noise_ns is None else abs(figures["change_ns"]) <= gate.noise_ns
    failed = limit is not None and figures["change_ratio"] > limit
    return {"name": gate.name} | figures | {"noise_ns": gate.noise_ns, "is_noise": is_noise, "failed": failed}


def _described(side: Side) -> Facts:
    captures = list(dict.fromkeys(card["capture"] for card in side.cards))
    return {
        "captures": captures,
        "titles": list(map(side.session.store.title, captures)),
        "cards": len(side.cards),
        "steps": side.row(f"SELECT count(DISTINCT (capture, step)) AS n FROM {whole_steps(side)}")["n"] or None,
        "iterations": side.iterations,
    }


def _pairs(before: Operand, after: Operand) -> tuple[list[tuple[Selection, Selection]], dict[str, list[str]]]:
    """The pairs, and each side's titles that are in none.

    Captures are paired by name, else by title, else in their order. Unequal numbers of them are pooled on each side.
    """
    old, new = (by_capture(side.store, side.selection) for side in (before, after))
    none: dict[str, list[str]] = {"before": [], "after": []}
    if old.keys() == new.keys():
        return [(old[name], new[name]) for name in old], none
    was, now = (
        {side.store.title(name): part for name, part in parts.items()} for side, parts in ((before, old), (after, new))
    )
    if (shared := [title for title in was if title in now]) and before.store.location.url != after.store.location.url:
        lone = {"before": [it for it in was if it not in now], "after": [it for it in now if it not in was]}
        return [(was[title], now[title]) for title in shared], lone
    if len(old) == len(new):
        return list(zip(old.values(), new.values(), strict=True)), none
    return [(before.selection, after.selection)], none
