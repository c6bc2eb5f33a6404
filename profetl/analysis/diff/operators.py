"""The change between two operator profiles: in time, in the pipes' shares and in what instructions cost."""

from collections import defaultdict
from statistics import fmean

from profetl.analysis.blocks import Block, Column, Facts, Table
from profetl.analysis.diff.section import Gate, Section, change, change_columns
from profetl.analysis.operators import launches, pipe_name
from profetl.analysis.scope import Scope

_Means = dict[tuple[str | None, str], float]
_CYCLES = """
    SELECT card, operator, launch, coalesce(name, 'unnamed') AS name, sum(cycles) AS cycles
    FROM instructions WHERE cycles NOTNULL GROUP BY ALL"""


def compare(old: Scope, new: Scope) -> Facts | None:
    before, after = _figures(old, new)
    facts = {
        topic: _changes(before[topic], after[topic], suffix, is_complete=topic == "instructions")[: old.top]
        for topic, suffix in (("times", "_ns"), ("pipes", "_share"), ("instructions", "_cycles"))
    }
    return facts if any(facts.values()) else None


def gates(old: Scope, new: Scope) -> list[Gate]:
    """A launch on a board is a kernel, which has a gate already."""
    before, after = (side["times"] for side in _figures(old, new))
    shared = [key for key in before if key in after and key[1] == "simulated time"]
    return [Gate("simulated time", *(round(sum(side[key] for key in shared)) for side in (before, after)))]


def _figures(old: Scope, new: Scope) -> list[dict[str, _Means]]:
    """Means over an operator's launches. A lone operator is compared whatever its name, which holds a build's hash."""
    sides = [(scope, launches(scope)) for scope in (old, new)]
    by_name = any(len({launch["operator"] for launch in found}) > 1 for _, found in sides)
    # Shares of different wholes cannot be compared.
    bases = [{launch["pipe_basis"] for launch in found} for _, found in sides]
    figures = []
    for scope, found in sides:
        values: dict[str, dict[tuple[str | None, str], list[float]]] = defaultdict(lambda: defaultdict(list))
        for launch in found:
            name = launch["operator"] if by_name else None
            if launch["dur_ns"] is not None:
                values["times"][name, "simulated time" if launch["is_simulated"] else "time"].append(launch["dur_ns"])
            for row in launch["balance"]:
                values["times"][name, f"slowest {row['core'] or ''} block"].append(row["max_ns"])
            if bases[0] == bases[1]:
                for pipe in launch["pipes"]:
                    values["pipes"][name, pipe_name(pipe)].append(pipe["share"])
        if found:
            for row in scope.rows(_CYCLES):
                values["instructions"][row["operator"] if by_name else None, row["name"]].append(row["cycles"])
        topics = ("times", "pipes", "instructions")
        figures.append({topic: {key: fmean(each) for key, each in values[topic].items()} for topic in topics})
    return figures


def _changes(before: _Means, after: _Means, suffix: str, *, is_complete: bool) -> list[Facts]:
    """Where each side `is_complete`, what one lacks is 0 rather than unknown."""
    keys = before | after if is_complete and before and after else [key for key in before if key in after]
    rows: list[Facts] = [
        {"operator": key[0], "name": key[1]} | change(before.get(key, 0), after.get(key, 0), suffix) for key in keys
    ]
    changed = (row for row in rows if abs(row[f"change{suffix}"]) > 1e-9)
    return sorted(changed, key=lambda row: (-abs(row[f"change{suffix}"]), row["operator"] or "", row["name"]))


def show(facts: Facts) -> list[Block]:
    operator = Column("operator", "operator")
    return [
        Table([operator, Column("name", "per launch"), *change_columns()], facts["times"]),
        Table([operator, Column("name", "pipe"), *change_columns("fraction", "_share")[:-1]], facts["pipes"]),
        Table([operator, Column("name", "cycles of"), *change_columns("count", "_cycles")], facts["instructions"]),
    ]


SECTION = Section("operator", "Operator profile", compare, show, gates)
