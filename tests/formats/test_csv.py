import csv
import io

import pytest

from profetl import limits
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError
from profetl.formats.csv import reader
from profetl.formats.csv.reader import read_rows

HEADER = ["Name", "Input Shapes", "Start Time(us)", "Duration(us)", "Size(KB)", "Count"]
ROWS = [
    ["矩阵乘", '"8,2048;\n8"', "1736408883704643.212\t", "1053.741", "0.5", "1234567"],
    ["add; b", "32,1024", "1736408883704801.156\t", "6.540", "18816.5", "2"],
    ["'=cmd", "N/A", "1736408883704901.001\t", "N/A", "", "0"],
]
VALUES = [
    ("矩阵乘", '"8,2048;\n8"', 1736408883704643212, 1053741, 512, 1234567),
    ("add; b", "32,1024", 1736408883704801156, 6540, 19268096, 2),
    ("=cmd", None, 1736408883704901001, None, None, 0),
]


def written(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def numbers(*first):
    """The rows, with other spellings of their three numbers."""
    return [[*ROWS[0][:3], *first[:3]], [*ROWS[1][:3], *first[3:]], ROWS[2]]


def read(tmp_path, content):
    (path := tmp_path / "file.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    found, values = Diagnostics(), []
    for rows in read_rows(path, "file.csv", found.add, ["Name", "Duration"]):
        columns = [rows.text("Name"), rows.text("Input Shapes"), rows.instants("Start Time"), rows.ns("Duration")]
        columns += [rows.bytes("Size"), rows.integers("Count")]
        values += zip(*(column.to_pylist() for column in columns), strict=True)
    return values, {finding.code for finding in found}


def test_a_bare_cr_stays_in_its_cell(tmp_path):
    for end in ("\n", "\r\n", "\r\r\n"):
        values, codes = read(tmp_path, written(lineterminator=end).replace("add; b", "add\r\rb"))
        assert (values, codes) == ([VALUES[0], ("add\r\rb", *VALUES[1][1:]), VALUES[2]], set())


def test_line_ends_within_cells_stay_where_rows_end_in_cr(tmp_path):
    content = written(rows=[["a\r\nb", *ROWS[1][1:]]] * 60, lineterminator="\r", quoting=csv.QUOTE_ALL)
    assert read(tmp_path, content) == ([("a\r\nb", *VALUES[1][1:])] * 60, set())


@pytest.fixture(params=[1 << 20, 11], autouse=True)
def chunk_bytes(request, monkeypatch, set_sizes):
    set_sizes(chunk_bytes=request.param)
    monkeypatch.setattr("profetl.formats.csv.reader._HEAD_BYTES", 1 << 16 if request.param > 11 else 300)


VARIANTS = {
    "clean": written(),
    **{name: written().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk")},
    "crlf": written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "cr in UTF-16": written(lineterminator="\r", quoting=csv.QUOTE_ALL).encode("utf-16"),
    "tabs": written(delimiter="\t"),
    "quoted": written(quoting=csv.QUOTE_ALL),
    "semicolons": written(delimiter=";"),
    "decimal commas": written(rows=numbers("1053,741", "0,5", "1234567", "6,540", "18816,5", "2"), delimiter=";"),
    "points between thousands": written(
        rows=numbers("1.053,741", "0,5", "1.234.567", "6,540", "18.816,5", "2"), delimiter=";"
    ),
    "commas between thousands": written(rows=numbers("1,053.741", "0.5", "1,234,567", "6.540", "18,816.5", "2.0")),
    "spaces between thousands": written(rows=numbers("1 053.741", "0.5", "1 234 567", " 6.54 ", "1.88165E+4", "2")),
    "header case and spaces": written([f" {name.upper().replace('(', ' (')} " for name in HEADER]),
    "other units": written(
        [*HEADER[:3], "duration（ms）", "size(Bytes)", "count"],
        numbers("1.053741", "512", "1234567", "0.00654", "19268096", "2"),
    ),
    "reordered, with more": written([*HEADER[::-1], "Note", ""], [[*row[::-1], "x", ""] for row in ROWS]),
    "a column appended to CRLF lines": written(lineterminator="\r,Note\n"),
    "a delimiter after each row": written(rows=[[*row, ""] for row in ROWS]),
    "title": "sep=,\nProfile of job 7,,,\nExported,2026-01-02\n\n" + written(),
    "empty rows": written(rows=[[], ROWS[0], [""] * 6, ROWS[1], [], ROWS[2], [""] * 3]),
    "row of units": written(rows=[["", "", "(us)", "us", "KB", "-"], *ROWS]),
    "two files joined": written(rows=ROWS[:1]) + written(rows=ROWS[1:]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_values_of_the_clean_file(tmp_path, variant):
    assert read(tmp_path, VARIANTS[variant]) == (VALUES, set())


def test_a_note_or_a_missing_line_end_is_named(tmp_path):
    assert read(tmp_path, written() + "3 rows\n") == (VALUES, {"csv.irregular"})
    assert read(tmp_path, written() + "Total,,,1060.281,,\n") == (VALUES, {"csv.irregular"})
    assert read(tmp_path, written().rstrip("\n")) == (VALUES, {"csv.irregular"})


def test_short_rows_keep_their_place_and_long_ones_are_named(tmp_path):
    short = (*VALUES[1][:4], None, None)
    assert read(tmp_path, written(rows=[ROWS[0], [], ROWS[1][:4], ROWS[2], ROWS[1][:4], ROWS[0]])) == (
        [VALUES[0], short, VALUES[2], short, VALUES[0]],
        {"csv.irregular"},
    )
    assert read(tmp_path, written(rows=[ROWS[0], [*ROWS[1], "more"], ROWS[2]])) == (VALUES[::2], {"csv.damaged"})


def test_a_quote_that_never_closes_costs_one_row(tmp_path):
    content = written(rows=ROWS[2:]) + '"lost,1,2,3,4,5\n' + written(rows=ROWS[2:] * 2).partition("\n")[2]
    assert read(tmp_path, content) == (VALUES[2:] * 3, {"csv.damaged"})


def test_gbk_may_start_late_and_a_damaged_byte_changes_only_itself(tmp_path):
    count = 1 + reader._HEAD_BYTES // 40
    late = written(rows=ROWS[1:2] * count + ROWS)
    assert read(tmp_path, late.encode("gbk")) == (VALUES[1:2] * count + VALUES, set())
    for name in ("utf-8", "gbk"):
        values, _ = read(tmp_path, written().encode(name).replace(b"add", b"\xe9dd"))
        assert [row[0] for row in values] == ["矩阵乘", "\ufffddd; b", "=cmd"]


def test_a_cut_keeps_whole_rows_and_is_named(tmp_path):
    data = written(rows=ROWS * 3).encode()
    ends = [len(written(rows=(ROWS * 3)[:count]).encode()) for count in range(10)]
    for size in range(ends[0], len(data), 13):
        values, codes = read(tmp_path, data[:size])
        whole = sum(end <= size for end in ends) - 1
        assert values[:whole] == (VALUES * 3)[:whole]
        assert bool(codes) == (size not in ends)
        assert len(values) == whole or codes == {"csv.irregular"}


def test_zeros_cost_only_the_rows_that_they_touch(tmp_path):
    data = written(rows=ROWS * 4).encode()
    for at in range(len(written(rows=[])), len(data) - 20, 41):
        values, codes = read(tmp_path, data[:at] + bytes(20) + data[at + 20 :])
        assert "csv.damaged" in codes
        assert set(values) <= set(VALUES)
        assert 10 <= len(values) < 12


def test_a_cell_that_is_no_number_is_null_and_counted(tmp_path):
    values, codes = read(tmp_path, written(rows=numbers("fast", "0.5", "1", "6.54", "1", "2")))
    assert [row[3] for row in values] == [None, 6540, None]
    assert codes == {"csv.unreadable_values"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "Git LFS pointer"),
        (b"PK\3\4 a workbook", "workbook"),
        (b"a,b\n1,2\n", "header"),
        (written().encode() + b'x,"' + b"y" * 200_000, "longer than"),
    ],
    ids=["empty", "pointer", "workbook", "other header", "endless field"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, monkeypatch, content, cause, set_sizes):
    monkeypatch.setattr(limits, "MAX_FIELD_BYTES", 1000)
    set_sizes(chunk_bytes=1000)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
