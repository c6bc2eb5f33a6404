"""The change in the device's work by module, range and framework op. These match across chips, as kernels do not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from profetl.analysis.blocks import Block, Column, Facts, Text
from profetl.analysis.diff import ranking
from profetl.analysis.diff.basis import Side, per_step, work
from profetl.analysis.diff.origins import Origins, lacks_links_to_copies, origins
from profetl.analysis.diff.ranking import Means
from profetl.analysis.diff.section import Section
from profetl.analysis.scope import Scope
from profetl.analysis.units import listed, written

_MOST = 0.8  # of the modules' changes, gains and losses alike


def compare(keys: Sequence[str], old: Side, new: Side) -> Facts | None:
    """The first key must be known on both sides. Of the others, those count that both sides record."""
    found = _origins(old, new)
    known = [key for key in keys if all(any(row[key] for row in side.rows) for side in found)]
    if keys[0] not in known or (len(keys) > 1 and len(known) == 1):
        return None
    periods = [work(side, "kernels", stepwise=per_step(old, new))[1] for side in (old, new)]
    before, after = (_means(side.rows, known, count) for side, count in zip(found, periods, strict=True))
    whole = [round(sum(row["ns"] for row in side.rows) / count) for side, count in zip(found, periods, strict=True)]
    facts = ranking.rank(known, before, after, old.top, whole)
    if facts and keys[0] == "module":
        facts["within"] = _within(before, after, found[0].parents | found[1].parents)
    return facts


def _origins(old: Side, new: Side) -> list[Origins]:
    if not all(side.has("kernels") and (side.has("framework_ops") or side.has("markers")) for side in (old, new)):
        return [Origins([], {})] * 2
    with_copies = not any(side.once(lacks_links_to_copies) for side in (old, new))
    return [side.once(_finder(per_step(old, new), with_copies)) for side in (old, new)]


@cache
def _finder(stepwise: bool, with_copies: bool) -> Callable[[Scope], Origins]:
    """The same function each time, since `once` goes by that."""
    return partial(origins, stepwise=stepwise, with_copies=with_copies)


def _means(rows: list[Facts], keys: list[str], periods: int) -> Means:
    groups: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row[keys[0]] is not None:
            groups[tuple(row[key] for key in keys)].update({"n": row["n"], "ns": row["ns"]})
    return ranking.means([dict(zip(keys, key, strict=True)) | sums for key, sums in groups.items()], keys, periods)


def _within(before: Means, after: Means, parents: dict[str, str]) -> Facts | None:
    """The smallest module that, with those inside it, holds most of the change. It may launch nothing itself."""
    held: Counter[str] = Counter()
    depth = {}
    for key in before.keys() | after.keys():
        chain = [key[0]]
        while chain[-1] in parents and parents[chain[-1]] not in chain:
            chain.append(parents[chain[-1]])
        for at, name in enumerate(reversed(chain)):
            held[name] += after.get(key, (0, 0))[1] - before.get(key, (0, 0))[1]
            depth[name] = at
    moved = sum(abs(after.get(key, (0, 0))[1] - before.get(key, (0, 0))[1]) for key in before.keys() | after.keys())
    holders = [name for name, ns in held.items() if abs(ns) >= _MOST * moved > 0 and depth[name]]
    if not holders:
        return None
    name = max(holders, key=lambda name: (depth[name], abs(held[name]), name))
    return {"module": name, "change_ns": held[name]}


def _show_modules(facts: Facts) -> list[Block]:
    blocks = ranking.show([Column("module", "module")], "in no module", facts)
    if (within := facts["within"]) and within["module"] != facts["top"][0]["module"]:
        gain = written(within["change_ns"], "ns", signed=True)
        blocks.append(Text(f"Most of the modules' change is inside {within['module']}: {gain}."))
    return blocks


def _show_framework_ops(facts: Facts) -> list[Block]:
    table, *_ = ranking.show([Column("framework_op", "framework op")], "no framework op", facts)
    return [table] + [
        Text(f"Use the device only {side}: {listed([row['framework_op'] for row in facts[status]], 12)}.", "note")
        for status, side in (("vanished", "before"), ("appeared", "after"))
        if facts[status]
    ]


_PLACE = [Column("framework_op", "framework op"), Column("input_shapes", "input shapes"), Column("module", "module")]

MODULES = Section("modules", "Kernels and copies by module", partial(compare, ["module"]), _show_modules)
RANGES = Section(
    "ranges",
    "Kernels and copies by range",
    partial(compare, ["range"]),
    partial(ranking.show, [Column("range", "range")], "in no range"),
)
FRAMEWORK_OPS = Section(
    "framework_ops", "Kernels and copies by framework op", partial(compare, ["framework_op"]), _show_framework_ops
)
FRAMEWORK_OP_SHAPES = Section(
    "framework_op_shapes",
    "Kernels and copies by framework op, shape and module",
    partial(compare, [column.key for column in _PLACE]),
    partial(ranking.show, _PLACE, "no framework op"),
)
