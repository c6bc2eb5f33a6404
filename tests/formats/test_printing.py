"""JSON, CSV cells and file names made from columns, against the standard library and the rules themselves."""

import json

import numpy as np
import pyarrow as pa

from profetl.formats.csv.formulas import guard_formulas, unguard_formulas
from profetl.formats.file_names import distinct_stems
from profetl.formats.printing import object_of, objects, quoted

TEXTS = ['say "hi"', "矩阵", "back\\slash", "ph", "", *map(chr, range(32)), None]


def test_objects_are_what_json_dumps_writes():
    expected = [{"text": text, '"n"': n} for n, text in enumerate(TEXTS)]
    for texts in (pa.array(TEXTS), pa.array(TEXTS).dictionary_encode()):
        found = objects(text=texts, **{'"n"': np.arange(len(TEXTS))}).to_pylist()
        assert found == [json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in expected]


def test_a_null_leaves_its_member_out():
    columns = {"a": pa.array([1, None, None]), "b": pa.array(["[2]", "3", None])}
    assert object_of(columns).to_pylist() == ['{"a":1,"b":[2]}', '{"b":3}', None]
    assert object_of(columns, spaced=True).to_pylist() == ['{"a": 1, "b": [2]}', '{"b": 3}', None]


def test_quoted_text_parses_back():
    assert [json.loads(text) for text in quoted(pa.array(TEXTS[:-1])).to_pylist()] == TEXTS[:-1]


def test_formulas_are_guarded_and_restored():
    texts = pa.array(["=A1", "-1,128", "-A1", "'@x", "it's", None])
    assert guard_formulas(texts).to_pylist() == ["'=A1", "-1,128", "'-A1", "'@x", "it's", None]
    assert unguard_formulas(guard_formulas(texts, is_read_back=True)) == texts


def test_stems_differ_even_where_case_is_ignored():
    stems = distinct_stems(["a/b", "A b", "a:b", "_add", "..", "x" * 70])
    assert list(stems.values()) == ["a_b", "A_b_2", "a_b_3", "_add", "_", "x" * 60]
