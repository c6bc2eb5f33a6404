"""What fuzzing found, each cut down to the one change that matters, with the outcome that it must have."""

import io
import json
import re
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from functools import cache

import pytest

from fuzz.harness import execute, parse
from fuzz.parsers import parsers_of
from fuzz.scenes import KERNELS, SCENES
from fuzz.targets import TARGETS
from tests.support.converting import convert


def keys(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def put(at, size, value):
    return lambda content: content[:at] + (value % 256**size).to_bytes(size, "little") + content[at + size :]


def sql(script):
    def change(content):
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(content)
            db.executescript(script)
            return db.serialize()

    return change


def tar_ending_in(kind, size, form=tarfile.GNU_FORMAT):
    whole, last = tarfile.TarInfo("kernel_details.csv"), tarfile.TarInfo("last")
    whole.size, last.type, last.size = len(KERNELS), kind, size
    return lambda _: whole.tobuf() + KERNELS.ljust(512, b"\0") + last.tobuf(form) + bytes(1024)


def zip_with(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for member in ("kernel_details.csv", name):
            archive.writestr(member, KERNELS)
    return lambda _: packed.getvalue()


KEPT = {"kernels": 1, "archive.damaged": 1}
MANY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
DB = "db-metrics/**/*.db"

# The file, the change, and a part of the outcome. A refusal is matched as a pattern.
FINDINGS = {
    "lzma": ("packed-14.zip/*", put(68, 4, 2**32 - 1), {"refused": "cut short or corrupt"}),
    "huge long name": ("packed-gnu.tar/*", tar_ending_in(tarfile.GNUTYPE_LONGNAME, 1 << 40), KEPT),
    "huge pax header": ("packed-gnu.tar/*", tar_ending_in(tarfile.XHDTYPE, 1 << 70), KEPT),
    "negative size": ("packed-gnu.tar/*", tar_ending_in(tarfile.REGTYPE, -512), KEPT),
    "negative pax size": ("packed-gnu.tar/*", tar_ending_in(tarfile.REGTYPE, -1536, tarfile.PAX_FORMAT), KEPT),
    "long member name": ("packed-0.zip/*", zip_with("x" * 300), KEPT),
    "line end in a name": ("packed-0.zip/*", zip_with("data/a\nb.slice_0"), {"kernels": 1}),
    "tiny frequency": (
        "work-910b/*/device_0/info*",
        keys(DeviceInfo=[{"hwts_frequency": 1e-300}]),
        {"raw.clock_lost": 1},
    ),
    "huge frequency": (
        "work-910b/*/device_0/info*",
        keys(DeviceInfo=[{"hwts_frequency": 10**400}]),
        {"raw.clock_lost": 1},
    ),
    "deep side file": (
        "work-910b/*/host/sample.json",
        keys(x=json.loads("[" * 300 + "]" * 300)),
        {"identity.side_file_damaged": 1},
    ),
    "negative pid": ("work-910b/*/host/info.json", keys(pid="-999999999999999999"), {"kernels": 6}),
    "last instant": (
        "db-torch/**/ascend*.db",
        sql(f"UPDATE TASK SET startNs = {2**63 - 1} WHERE rowid = 1"),
        {"derive.impossible_time": 1, "kernels": 8},
    ),
    "endless tasks": (DB, sql(f"UPDATE TASK SET endNs = {2**62}"), {"derive.impossible_time": 9, "tasks": 9}),
    "bad byte in the schema, beside a log": (
        "db-log/**/ascend_pytorch_profiler_0.db",
        lambda content: content.replace(b"CREATE TABLE STRING_IDS", b"CREATE \xffABLE STRING_IDS"),
        {"db.damaged": 2, "db.unfinished_write": None},
    ),
    "huge row in the schema, beside a log": (
        "db-log/**/ascend_pytorch_profiler_0.db",
        lambda content: re.sub(rb"(?s)(?<=\))\x81..\x07\x17..", b"\xff" * 6 + b"\x7f", content, count=1),
        {"db.damaged": 2, "db.unfinished_write": None},
    ),
    "half a surrogate": (DB, sql(r"""INSERT INTO META_DATA VALUES ('a', '["\ud800"]')"""), {"kernels": 6}),
    "half a surrogate in a damaged header": (
        "kineto-training/*.json",
        lambda content: content.replace(b'"Synthetic GPU"', rb'"\ud800"').replace(b'"distributedInfo"', b"x", 1),
        {"kineto.damaged_header": 1, "kernels": 2},
    ),
    "devices": (DB, sql(f"{MANY} INSERT INTO NPU_INFO (id) SELECT i FROM n"), {"refused": "more than 256 devices"}),
}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return folder, cache(lambda name: SCENES[name](folder / name))


@pytest.mark.parametrize(("pattern", "change", "expected"), FINDINGS.values(), ids=FINDINGS)
def test_a_finding(scenes, pattern, change, expected):
    folder, write = scenes
    write(pattern.partition("/")[0])
    path = max(folder.glob(pattern), key=lambda path: path.stat().st_size)
    outcome = execute(folder, path.relative_to(folder).as_posix(), change(path.read_bytes()))
    if "refused" in expected:
        assert re.search(expected["refused"], outcome["refused"])
    else:
        assert {key: outcome.get(key) for key in expected} == expected, outcome


@pytest.mark.parametrize(
    ("file", "kind", "value", "pid"),
    [
        ("a.pt.trace.json", "process_labels", {"labels": "CPU"}, "{}"),
        ("merged.json", "process_name", {"name": "Ascend Hardware"}, "[{}] 1"),
    ],
)
def test_half_a_surrogate_in_the_name_of_a_merged_part(tmp_path, file, kind, value, pid):
    work = {"ph": "X", "cat": "cpu_op", "name": "add", "tid": 1, "ts": 1.7e15, "dur": 1}
    work |= {"args": {"External id": 1}} if "labels" in value else {}
    named = {"ph": "M", "name": kind, "tid": 0, "args": value}
    events = [event | {"pid": pid.format(part)} for part in ("1", "\ud800") for event in (named, work)]
    (tmp_path / file).write_text(json.dumps({"traceEvents": events}))
    store = convert(tmp_path / file, tmp_path / "out")
    assert sorted(card["name"][-1] for card in store.cards) == ["1", "\ufffd"]
    assert [store.rows("framework_ops", card["card"]) for card in store.cards] == [1, 1]


def test_the_report_shows_instructions_of_an_unnamed_core(tmp_path):
    event = {"ph": "X", "name": "VADD", "tid": "VECTOR", "ts": 1, "dur": 2, "args": {"pc_addr": "0x10"}}
    (tmp_path / "in/simulator").mkdir(parents=True)
    (tmp_path / "in/simulator/trace.json").write_text(json.dumps([event, event | {"pid": "core0.veccore0"}]))
    convert(tmp_path / "in", tmp_path / "out", to=["report"])
    assert '"unnamed"' in next((tmp_path / "out").rglob("*.html")).read_text()


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_starts_from_files_that_are_read(name, tmp_path):
    names = TARGETS[name].write(scenes := tmp_path / "scenes")
    outcome = execute(scenes, names[0], (scenes / names[0]).read_bytes())
    assert outcome and "refused" not in outcome
    for file, parser in parsers_of(scenes, names[::4], tmp_path / "scratch").items():
        parse(scenes / file, (scenes / file).read_bytes()[:-1], parser)
