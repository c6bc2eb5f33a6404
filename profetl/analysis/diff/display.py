"""A diff as blocks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from profetl.analysis.blocks import Bars, Block, Column, Facts, Sections, Table, Text
from profetl.analysis.diff.gates import PER_LAUNCH
from profetl.analysis.diff.sections import SECTIONS
from profetl.analysis.summary.listing import MOST_IN_FULL
from profetl.analysis.units import counted, listed, percent, written

_VENDORS_NAMES = ("op_types", "op_shapes", "host_calls")
_BARS = 12


class Layout(NamedTuple):
    """A whole diff, as the terminal, the report and notebooks arrange it."""

    unpaired: list[Block]
    overview: list[Block]  # a row for each pair; empty if one pair is all there is
    pairs: list[tuple[str, Sections]]  # with their titles

    @property
    def is_long(self) -> bool:
        return len(self.pairs) > MOST_IN_FULL


def laid_out(facts: Facts, show: Callable[[Facts, float | None], Sections]) -> Layout:
    """`show` is `brief` or `detailed`."""
    pairs = [(_pair_title(pair), show(pair, facts["fail_above"])) for pair in facts["comparisons"]]
    unpaired = _unpaired(facts)
    return Layout(unpaired, _overview(facts) if len(pairs) > 1 or unpaired else [], pairs)


def brief(comparison: Facts, limit: float | None) -> Iterator[tuple[str, list[Block]]]:
    """The title and the blocks of each section."""
    changes, gates = comparison["changes"], comparison["gates"]
    warnings = [f"Not comparable: {text}." for text in comparison["not_comparable"]] + comparison["caveats"]
    blocks: list[Block] = [Text(_verdict(comparison), "verdict"), *(Text(text, "warning") for text in warnings)]
    yield "", blocks + [Text(text, "note") for text in _basis(comparison) if changes and gates]
    # Between a GPU and an NPU, every kernel and call would have vanished or appeared.
    hidden = _VENDORS_NAMES if "framework_ops" in changes and not comparison["shares_kernels"] else ()
    for section in SECTIONS:
        if section.key in changes and section.key not in hidden:
            yield section.title, section.show(changes[section.key])
    if limit is not None:
        over = [gate for gate in gates if gate["failed"]]
        outcome = f"FAILED: {' and '.join(gate['name'] for gate in over)} grew" if over else "Passed: nothing grew"
        doubt = " That is within the noise of the steps: profile more of them." * _are_noise(over)
        yield "", [Text(f"{outcome} by more than {percent(limit)}.{doubt}", "verdict")]


def detailed(comparison: Facts, limit: float | None) -> Iterator[tuple[str, list[Block]]]:
    """The same, with a chart of each ranking's greatest changes."""
    for title, blocks in brief(comparison, limit):
        table = blocks[0]
        if isinstance(table, Table) and len(rows := [row for row in table.rows if "runs" in row][:_BARS]) > 1:
            keys = [column.key for column in table.filled if column.unit == "text" and column.key != "runs"]
            labels = [" ".join(filter(None, (row[key] for key in keys))) for row in rows]
            signs = {"less": -1, "more": 1}
            series = {
                name: [r["change_ns"] if r["change_ns"] * s > 0 else None for r in rows] for name, s in signs.items()
            }
            yield title, [Bars("Change", labels, series, "ns", horizontal=True), *blocks]
        else:
            yield title, blocks


def _pair_title(comparison: Facts) -> str:
    return " -> ".join(dict.fromkeys(listed(comparison[side]["titles"]) for side in ("before", "after")))


def _overview(facts: Facts) -> list[Block]:
    """A row for each pair of captures, with the gate that grew most."""
    rows: list[Facts] = []
    for comparison in facts["comparisons"]:
        worst: Facts = max(comparison["gates"], key=lambda gate: gate["change_ratio"], default={})
        notes = ["FAILED"] * bool(worst.get("failed")) + ["noise"] * bool(worst.get("is_noise") and worst["change_ns"])
        notes += [text.partition(":")[0] for text in comparison["not_comparable"]]
        rows.append(worst | {"pair": _pair_title(comparison), "notes": ", ".join(notes) or None})
    columns = [Column("pair", "capture"), Column("name", "judged by")]
    columns += [Column("before_ns", "before", "ns"), Column("after_ns", "after", "ns")]
    blocks: list[Block] = [
        Table([*columns, Column("change_ratio", "change", "fraction", True), Column("notes", "")], rows)
    ]
    if facts["fail_above"] is not None:
        over = [row["pair"] for row in rows if row.get("failed")]
        outcome = f"FAILED: {listed(over)} grew" if over else "Passed: nothing grew"
        blocks.append(Text(f"{outcome} by more than {percent(facts['fail_above'])}.", "verdict"))
    return blocks


def _unpaired(facts: Facts) -> list[Block]:
    lone = facts["unpaired"].items()
    return [Text(f"Only {side}, so not compared: {listed(titles)}.", "warning") for side, titles in lone if titles]


def _verdict(comparison: Facts) -> str:
    gates = comparison["gates"]
    if not comparison["changes"]:
        return "No differences." if gates else "No differences found, but the sides share no step or kernel times."
    if not gates:
        return "The two differ."
    if _are_noise(gates) and any(gate["change_ns"] for gate in gates):
        return f"No change beyond the noise of the steps: {listed([_move(gate) for gate in gates])}."
    moves = listed(
        [_move(gate) + " (within the noise)" * bool(gate["is_noise"] and gate["change_ns"]) for gate in gates]
    )
    return f"{moves[0].upper()}{moves[1:]}."


def _are_noise(gates: list[Facts]) -> bool:
    return bool(gates) and all(gate["is_noise"] for gate in gates)


def _move(gate: Facts) -> str:
    noise = f" ±{percent(gate['noise_ns'] / gate['before_ns'])}" if gate["noise_ns"] else ""
    return f"{gate['name']} {written(gate['change_ratio'], 'fraction', signed=True)}{noise}"


def _basis(comparison: Facts) -> Iterator[str]:
    names = [gate["name"] for gate in comparison["gates"]]
    if (per := comparison["per"]) != "window":
        before, after = (comparison[side][f"{per}s"] for side in ("before", "after"))
        yield f"Figures are per card and {per}, of {counted(before, per)} before and {after:,} after."
        if per == "step" and min(before, after) < 2:
            yield "With one step on a side, the noise is unknown."
    elif "total kernel time" in names:
        if PER_LAUNCH in names:
            reason = "The launches differ in number, so the kernels that both sides have are judged per launch too."
        elif comparison["shares_kernels"]:
            reason = "Whole windows are compared."
        else:
            reason = "The sides share no kernel, so only their totals are judged."
        yield f"{reason} If the sides did not run equally often, say how often with --iterations A,B."
