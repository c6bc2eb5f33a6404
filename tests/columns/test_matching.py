import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.columns.matching import InOrder, Nearest, inverse, match_rows

FIELDS = pa.schema([("task", pa.int64()), ("name", pa.string()), ("start_ns", pa.int64()), ("dur_ns", pa.int64())])
EPOCH = 1_700_000_000 * 10**9

tables = st.lists(
    st.fixed_dictionaries(
        {
            "task": st.sampled_from([None, 0, 1 << 40]),
            "name": st.sampled_from([None, "a", "b"]),
            "start_ns": st.none() | st.integers(EPOCH, EPOCH + 20),
            "dur_ns": st.integers(0, 4),
        }
    ),
    max_size=14,
)
keys = st.sampled_from([("task",), ("name",), ("task", "name")])
tolerances, required = st.none() | st.integers(0, 3), st.sampled_from([None, "task"])
rules = st.builds(Nearest, keys, tolerances, required) | st.builds(
    InOrder, keys, st.booleans(), tolerances, st.booleans(), required
)


def table(*rows):
    return pa.Table.from_pylist([dict(zip(("task", "start_ns", "dur_ns"), row, strict=True)) for row in rows], FIELDS)


def in_order(rule, ours, theirs):
    def by_time(rows):
        return sorted(rows, key=lambda at: rows[at]["start_ns"] or 0)

    if rule.untimed_only:
        ours = {at: row for at, row in ours.items() if row["start_ns"] is None}
    if rule.same_count and len(ours) != len(theirs):
        return {}
    most = rule.max_duration_difference_ns
    pairs = zip(by_time(ours), by_time(theirs), strict=False)
    return {a: b for a, b in pairs if most is None or abs(ours[a]["dur_ns"] - theirs[b]["dur_ns"]) <= most}


def nearest(rule, ours, theirs):
    wishes = []
    for at, row in ours.items():
        start = row["start_ns"]
        # Of equally near rows, one that is not later wins; of rows with one start, the one next to ours in time order.
        ranked = [
            (abs(other["start_ns"] - start), is_later := other["start_ns"] > start, b if is_later else -b)
            for b, other in theirs.items()
            if start is not None and other["start_ns"] is not None
        ]
        if ranked:
            distance, _, b = min(ranked)
            other = theirs[abs(b)]
            gap = max(start - other["start_ns"] - other["dur_ns"], other["start_ns"] - start - row["dur_ns"])
            if rule.max_gap_ns is None or gap <= rule.max_gap_ns:
                wishes.append((distance, at, abs(b)))
    winners = {}
    for _, at, b in sorted(wishes):
        winners.setdefault(b, at)
    return {at: b for b, at in winners.items()}


def brute_force(ours, theirs, rules):
    found = {}
    for rule in rules:
        groups = {}
        for at, row in enumerate(ours):
            if at not in found and not (rule.required and row[rule.required] is None):
                groups.setdefault(tuple(row[name] for name in rule.key), ({}, {}))[0][at] = row
        for at, row in enumerate(theirs):
            if at not in found.values():
                groups.setdefault(tuple(row[name] for name in rule.key), ({}, {}))[1][at] = row
        for sides in groups.values():
            found |= (nearest if isinstance(rule, Nearest) else in_order)(rule, *sides)
    return [found.get(at, -1) for at in range(len(ours))]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(tables, tables, st.lists(rules, min_size=1, max_size=3))
def test_any_rules_give_what_a_plain_search_gives(ours, theirs, rules):
    found = match_rows(pa.Table.from_pylist(ours, FIELDS), pa.Table.from_pylist(theirs, FIELDS), *rules)
    expected = brute_force(ours, theirs, rules)
    assert found.tolist() == expected
    assert inverse(found, len(theirs)).tolist() == [
        expected.index(at) if at in expected else -1 for at in range(len(theirs))
    ]


def test_the_modules_example():
    ours = table((7, 100, 10), (7, 500, 10), (8, 300, 20), (9, None, 5))
    theirs = table((7, 101, 10), (8, 301, 20), (7, 901, 10), (9, 700, 5))
    near = Nearest(("task",), max_gap_ns=5)
    assert match_rows(ours, theirs, InOrder(("task",))).tolist() == [0, 2, 1, 3]
    assert match_rows(ours, theirs, near).tolist() == [0, -1, 1, -1]
    assert match_rows(ours, theirs, near, InOrder(("task",), untimed_only=True)).tolist() == [0, -1, 1, 3]


def test_keys_match_however_they_are_stored_and_need_no_times():
    ours = pa.table({"name": pa.array(["b", "a", "b"]).dictionary_encode(), "task": pa.array([1, 1, 1], pa.int8())})
    theirs = pa.table({"name": ["a", "b", "b"], "task": [1, 1, 1]})
    assert match_rows(ours, theirs, InOrder(("name", "task"))).tolist() == [1, 0, 2]
