import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profetl import limits
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError
from profetl.formats.json.events import read_events
from profetl.formats.json.scanner import Objects, with_objects

NAMES = ["add", 'a "}, {" b\\', "矩阵\n乘", ":[x]"]
EVENTS = [
    {"name": NAMES[at % 4], "ph": "X", "ts": f"1736408883704{at:03}.212", "args": {"list": [{"a": 1}, {}], "size": at}}
    for at in range(200)
]
VALUES = [(NAMES[at % 4], 1736408883704000212 + at * 1000, at) for at in range(200)]
CLEAN = json.dumps(EVENTS)


def columns(events):
    found = (events.labels("name"), events.ns("ts"), events.nested("args").integers("size"))
    return list(zip(*(column.to_pylist() for column in found), strict=True))


def read(tmp_path, content):
    (path := tmp_path / "trace.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    found = Diagnostics()
    values = [row for batch in read_events(path, "trace.json", found.add, columns) for row in batch]
    return values, {finding.code for finding in found}


@pytest.fixture(params=[1 << 20, 16])
def any_chunks(request, monkeypatch, set_sizes):
    set_sizes(chunk_bytes=request.param)
    monkeypatch.setattr("profetl.formats.json.events._CAREFUL_BYTES", 1 << 14 if request.param > 16 else 600)


VARIANTS = {
    "clean": CLEAN,
    "minified": json.dumps(EVENTS, separators=(",", ":")),
    "pretty, with CRLF": json.dumps(EVENTS, indent="\t").replace("\n", "\r\n"),
    **{name: json.dumps(EVENTS, ensure_ascii=False).encode(name) for name in ("utf-8-sig", "utf-16", "gbk")},
    "wrapped": json.dumps({"meta": {"a": [{}, {}]}, "traceEvents": EVENTS, "more": [{"b": 1}, {"c": 2}]}, indent=1),
    "two arrays": json.dumps(EVENTS[:70]) + "\n" + json.dumps(EVENTS[70:]),
    "two wrapped arrays": json.dumps({"traceEvents": EVENTS[:70]}) + json.dumps({"traceEvents": EVENTS[70:]}),
    "an event a line": "\n".join(map(json.dumps, EVENTS)),
    "trailing comma": CLEAN[:-1] + ",\n]",
    "NaN": CLEAN.replace('"a": 1', '"a": NaN, "b": -Infinity'),
    "numbers and strings swapped": CLEAN.replace('"ts": "', '"ts": ')
    .replace('.212"', ".212")
    .replace('"size": ', '"size": "')
    .replace("}}", '"}}'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_values_of_the_clean_file(tmp_path, any_chunks, variant):
    assert read(tmp_path, VARIANTS[variant]) == (VALUES, set())


@pytest.mark.parametrize("end", ["", ",", ",\n"])
def test_a_missing_bracket_loses_nothing(tmp_path, any_chunks, end):
    assert read(tmp_path, CLEAN[:-1] + end) == (VALUES, {"json.unclosed"})


def test_bad_bytes_in_a_name_are_replaced(tmp_path):
    content = b'[{"name": "a\xff\xfeb", "ts": 1}, {"name": "c\\ud800", "ts": 2}]'
    assert read(tmp_path, content) == ([("a\ufffd\ufffdb", 1000, None), ("c\ufffd", 2000, None)], set())


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("lay\x01er", "lay\ufffder"),
        ("a\0b\tc", "a\ufffdb\tc"),
        (r"D:\work\train.py", r"D:\work\train.py"),
        ("D:\\work\\", "D:\\work\\"),
        (r"a\nb\nc\q", "a\nb\nc\\q"),
        ('5" disk', '5" disk'),
        ('<"kind": "x">(9)', '<"kind": "x">(9)'),
        ('{"stream": "5","count": "1"}', '{"stream": "5","count": "1"}'),
    ],
)
def test_damage_inside_a_string_costs_only_those_characters(tmp_path, any_chunks, written, name):
    expected = [(name, *row[1:]) if row[0] == "add" else row for row in VALUES[:41]]
    for text in (json.dumps(EVENTS[:41]), json.dumps({"traceEvents": EVENTS[:41]}, indent=1)):
        text = text.replace('"add"', f'"{written}"').replace('"size": 4}', '"size": 4, "stack": "\x02"}')
        assert read(tmp_path, text) == (expected, {"json.mended_string"})


def test_lost_text_is_not_taken_into_a_string(tmp_path):
    text = json.dumps([{"name": f"op{at}", "ph": "X", "ts": str(at), "args": {"size": "7"}} for at in range(4)])
    start = text.index("op1") + 2
    # A loss that ends past the next name's key leaves just the bytes of a name with a bare quote.
    for end in range(start + 2, text.index(': "op2')):
        values, codes = read(tmp_path, text[:start] + text[end:])
        assert "json.mended_string" not in codes or (1000, 7) in [row[1:] for row in values], text[:start] + text[end:]
        assert {("op0", 0, 7), ("op3", 3000, 7)} <= set(values)


def test_damage_is_given_with_its_position(tmp_path, any_chunks):
    first, second = (len(json.dumps(EVENTS[:count])) + 1 for count in (50, 170))
    text = "".join("?" if at in (first, second) else character for at, character in enumerate(CLEAN))
    (path := tmp_path / "trace.json").write_text(text)
    found = Diagnostics()
    list(read_events(path, "trace.json", found.add, columns))
    ((message, count),) = [(finding.message, finding.count) for finding in found]
    assert (f"near byte {first:,} and {second:,};" in message, count) == (True, 2)


def test_a_cut_keeps_whole_events_and_is_named(tmp_path, any_chunks):
    ends = [len(json.dumps(EVENTS[:count])) - 1 for count in range(1, 13)]
    for size in range(1, ends[-1], 37):
        values, codes = read(tmp_path, CLEAN[:size])
        assert values == VALUES[: sum(end <= size for end in ends)]
        assert codes == {
            "json.unclosed" if CLEAN[:size].rstrip(", ") in [CLEAN[:end] for end in (1, *ends)] else "json.damaged"
        }


def test_zeros_cost_only_the_events_that_they_touch(tmp_path, any_chunks):
    data = json.dumps(EVENTS[:12]).encode()
    for at in range(0, len(data) - 40, 37):
        values, codes = read(tmp_path, data[:at] + bytes(40) + data[at + 40 :])
        timed = [row for row in values if row[1] is not None]
        assert codes == {"json.damaged"}
        assert set(timed) <= set(VALUES)
        assert len(timed) >= 10


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "Git LFS pointer"),
        ("<html>Not found</html>", "not JSON"),
        ('{"status": 1}', "no `traceEvents`"),
        ('[{"args": ' + "[" * 300 + "]" * 300 + "}]", "nested"),
        ('[{"args": ' + "[" * 100_000, "nested"),
        ('[{"name": "' + "x" * 500_000 + '"}]', "larger than"),
    ],
    ids=["empty", "pointer", "html", "other JSON", "deep", "endless nesting", "huge event"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "MAX_EVENT_BYTES", 100_000)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


KEYS = st.sampled_from(["a", "ph", "exactly8", "exactly8x", "a key of more than sixteen bytes", "a key of more than"])
TEXTS = st.text('ab"\\{}[]:,n\n算')
NESTED = st.recursive(
    TEXTS | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(st.lists(st.dictionaries(KEYS, NESTED), max_size=6), KEYS)
def test_columns_agree_with_the_standard_parser(rows, key):
    objects = Objects.parse(json.dumps(rows, separators=(",", ":")).encode())
    for row, text, rest, inner in zip(
        rows, objects.text(key), objects.rest([key]), objects.nested(key).rest(), strict=True
    ):
        value = row.get(key)
        if isinstance(value, str | int | None):
            assert text.as_py() == (None if value is None else str(value))
        assert json.loads(rest.as_py() or "{}") == {name: row[name] for name in row if name != key}
        assert json.loads(inner.as_py() or "{}") == (value if isinstance(value, dict) else {})


def generated(rng, depth=0):
    """An object with keys that share their first bytes, and values that hold JSON's own punctuation."""

    def text():
        return "".join(rng.choices('ab"\\{}[]:, n\n算😀', k=rng.randrange(9)))

    makers = [text, lambda: rng.randint(-(2**63), 2**63), rng.random, lambda: rng.choice([None, True, False])]
    if depth:
        makers += [lambda: generated(rng, depth - 1), lambda: [generated(rng, depth - 1), text()]]
    return {key: rng.choice(makers)() for key in rng.sample(GENERATED_KEYS, rng.randrange(len(GENERATED_KEYS)))}


GENERATED_KEYS = ["", "a", "seven77", "exactly8", "exactly8x", "exactly8y", "a key of more than sixteen bytes", "b: {"]


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 1}, {"ensure_ascii": False}], ids=str)
def test_the_scanner_gives_what_json_gives_in_any_spacing(style, depth):
    rng = random.Random(depth)
    text = json.dumps([{"first": 1}, *(generated(rng, depth) for _ in range(300))], **style)
    rows = json.loads(text)
    for key in GENERATED_KEYS:
        has, texts, rest = with_objects(
            text.encode(), lambda found, key=key: (found.has(key), found.text(key), found.rest([key]))
        )
        assert has.tolist() == [key in row for row in rows]
        for row, ours, others in zip(rows, texts.to_pylist(), rest.to_pylist(), strict=True):
            value = row.get(key)
            assert (ours if isinstance(value, str | None) else json.loads(ours)) == value
            assert json.loads(others or "{}") == {name: row[name] for name in row if name != key}


def everything(objects):
    args = objects.nested("args")
    return [column.to_pylist() for column in (objects.raw("ph"), objects.raw("a"), args.raw("a"), args.rest(["b"]))]


@pytest.mark.parametrize(
    ("a", "inner", "tries"), [(7, "x, y: z", 1), ("", None, 1), ({"b": 1, "c": 2}, 1, 2), (1, [1, 2], 1)]
)
def test_spacing_never_shows_in_columns(a, inner, tries):
    rows = [{"ph": "X", "a": a, "args": {"a": inner, "b": "q", "c": 1.5}}, {}, {"args": {}, "ph": 3}]
    expected = everything(Objects.parse(json.dumps(rows, separators=(",", ":")).encode()))
    text, calls = json.dumps(rows), []
    assert with_objects(text.encode(), lambda objects: calls.append(1) or everything(objects)) == expected
    assert len(calls) == tries
    for token in re.finditer(r'("[^"]*"|[\w.]+|\S)( ?)', text):
        for space in ("", " ", "  ", "\n", "\t"):
            assert with_objects((text[: token.end(1)] + space + text[token.end() :]).encode(), everything) == expected
