import os
import shutil

import pytest

import profetl as api
from profetl import limits
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.pipeline.discovery import discover
from profetl.storage.location import Location
from tests.support.converting import DEMO, contents, convert, findings, rows

RAW = ["host/info.json", "host/start_info", "host/data/unaging.api_event.data.slice_0"]
DEVICE = ["device_3/info.json.3", "device_3/data/stars_soc.data.3.slice_0"]
TRACE = '[{"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": "1", "dur": 1}]'


def found(folder, files, *inputs):
    """The name and forms of each process among `files`, a list of paths or a dict of their texts."""
    for path in files:
        (Location.of(folder) / path).write((files[path] if isinstance(files, dict) else "").encode())
    sources = [InputSpec(Location.of(folder / path)) for path in inputs or [""]]
    return {process.name: process.forms for process in discover(sources, Diagnostics(), folder)}


def under(folder, *paths):
    return [f"{folder}/{path}" for path in paths]


def test_every_layout_is_found_at_any_depth(tmp_path):
    files = [
        *under("a/b/c/PROF_1", *RAW, *DEVICE, "msprof_20260101000000.db"),
        *under("renamed", *RAW, *DEVICE, "mindstudio_profiler_output/op_summary_20260101000000.csv"),
        *under("host only", *RAW),
        *under("device only", *DEVICE),
        *under("w_ascend_pt", "profiler_info_0.json", "ASCEND_PROFILER_OUTPUT/trace_view.json", *under("PROF_2", *RAW)),
        *under("w_ascend_ms", "ASCEND_PROFILER_OUTPUT/ascend_mindspore_profiler_0.db"),
        "loose/mindstudio_profiler_output/msprof_20260101000000.json",
        "notes/readme.md",
    ]
    assert found(tmp_path, files) == {
        "a/b/c/PROF_1": ("db", "raw"),
        "renamed": ("text", "raw"),
        "host only": ("raw",),
        "device only": ("raw",),
        "w_ascend_pt": ("text", "raw"),
        "w_ascend_ms": ("db",),
        "loose": ("text",),
    }


def test_renamed_files_are_known_by_their_content(tmp_path):
    files = {
        "before.json": TRACE,
        "after.json": '{"traceEvents": ' + TRACE + "}",
        "settings.json": '{"lr": 0.1}',
        "sheet/算子.csv": "Device_id,Op Name,OP Type,Task Start Time(us),Task Duration(us)\n",
        "other/losses.csv": "step,loss\n",
    }
    assert found(tmp_path, files) == {"after.json": ("text",), "before.json": ("text",), "sheet": ("text",)}


def test_every_real_database_is_known_under_any_name(captures, tmp_path):
    databases = [path for folder in ("raw", "pytorch") for path in (captures / folder).rglob("*.db")]
    for number, path in enumerate(databases):
        (Location.of(tmp_path) / f"{number}/renamed.db").write(path.read_bytes())
    kinds = [process.files[0].kind for process in discover([InputSpec(Location.of(tmp_path))], Diagnostics(), tmp_path)]
    assert kinds == ["analysis_db" if path.name == "analysis.db" else "profile_db" for path in databases]


def test_a_lone_file_is_read_without_its_neighbours(tmp_path):
    assert found(tmp_path, ["trace_view.json", "msprof_1.db"], "msprof_1.db") == {"msprof_1.db": ("db",)}


def test_globs_expand_but_a_name_that_exists_is_literal(tmp_path):
    files = [f"{folder}/trace_view.json" for folder in ("n1/r0", "n2/r0", "run[1]*", "run1x")]
    assert list(found(tmp_path, files, "n*/r?")) == ["n1/r0", "n2/r0"]
    assert list(found(tmp_path, files, "run[1]*")) == ["run[1]*"]
    with pytest.raises(api.UsageError, match="nothing matches"):
        found(tmp_path, files, "x*")


def test_clashing_names_get_a_suffix_and_an_input_listed_twice_is_read_once(tmp_path):
    files = ["n1/r0/trace_view.json", "n2/r0/trace_view.json"]
    assert list(found(tmp_path, files, "n1", "n2", "n1/r0", "n1")) == ["r0", "r0~2"]


def test_a_process_listed_again_through_a_link_or_by_a_part_is_read_once(tmp_path):
    files = under("run/w_ascend_pt", "ASCEND_PROFILER_OUTPUT/trace_view.json", *under("PROF_2", *RAW))
    (tmp_path / "latest").symlink_to("run")
    for inputs in (["run", "latest"], ["run/w_ascend_pt/PROF_2", "run"], ["run/**"]):
        assert found(tmp_path, files, *inputs) == {"w_ascend_pt": ("text", "raw")}
    part = InputSpec(Location.of(tmp_path / "run/w_ascend_pt/PROF_2"), given={"rank": 24})
    (process,) = discover([InputSpec(Location.of(tmp_path / "run")), part], Diagnostics(), tmp_path)
    assert process.given == {"rank": 24}


@pytest.mark.parametrize("pattern", ["*/*", "*/*/*", "**/*.*"])
def test_processes_listed_piece_by_piece_are_whole(pattern, tmp_path):
    def kinds(*inputs):
        processes = discover([InputSpec(Location.of(path)) for path in inputs], Diagnostics(), tmp_path)
        return {it.name: (it.source, [file for file in it.files if file.form]) for it in processes}

    assert kinds(DEMO / pattern) == kinds(*sorted(DEMO.glob(pattern))) == kinds(DEMO)


def test_files_of_one_folder_stay_apart_if_they_are_of_one_kind_or_differ_in_rank(tmp_path):
    databases = ["msprof_20260101000000.db", "msprof_20260202000000.db"]
    assert list(found(tmp_path, [*databases, "trace_view.json"], *databases)) == databases
    ranked = [
        InputSpec(Location.of(tmp_path / name), given={"rank": rank})
        for rank, name in enumerate([databases[0], "trace_view.json"])
    ]
    assert len(discover(ranked, Diagnostics(), tmp_path)) == 2


def test_names_that_users_give_their_cards_are_not_taken_for_the_vendors(tmp_path):
    files = ["device_0/msprof_1.db", "device_1/msprof_1.db", "traces/trace_view_0.json", "traces/trace_view_1.json"]
    assert list(found(tmp_path, files)) == ["device_0", "device_1", *files[2:]]


def test_only_the_vendors_sqlite_folders_and_profetls_scratch_are_passed_over(tmp_path):
    files = ["sqlite/msprof_1.db", "PROF_1/host/sqlite/msprof_2.db", "profetl-0123456789ab-x/a/msprof_3.db"]
    assert found(tmp_path, files) == {"sqlite": ("db",)}


def test_dots_after_a_link_lead_where_the_shell_would_go(tmp_path):
    (tmp_path / "link").symlink_to("far/near")
    assert found(tmp_path, ["far/near/notes.md", "far/a/msprof_1.db", "b/msprof_1.db"], "link/..") == {"a": ("db",)}


def test_one_empty_input_among_several_is_named(tmp_path):
    (tmp_path / "unmounted").mkdir()
    discover([InputSpec(Location.of(path)) for path in (DEMO, tmp_path / "unmounted")], told := Diagnostics(), tmp_path)
    assert [(it.code, it.file) for it in told if it.severity == "warning"] == [("input.empty", f"{tmp_path}/unmounted")]


def test_awkward_paths_litter_and_link_loops_change_nothing(demo_rows, tmp_path):
    root = shutil.copytree(DEMO, tmp_path / "性能 数据 [1] * it's")
    for path in [path for path in root.rglob("*") if path.is_file()]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    shutil.copytree(DEMO, root / "__MACOSX")
    (root / "loop").symlink_to(root)
    (root / ".DS_Store").touch()
    for path in root.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o555 if path.is_dir() else 0o444)
    assert contents(convert(root, tmp_path / "输出 [a] *", ("sqlite", "perfetto"))) == demo_rows


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    shutil.copytree(DEMO, tmp_path / "in" / os.fsdecode("性能".encode("gbk")))
    store = convert(tmp_path / "in", tmp_path / "out", ("sqlite",))
    assert [(name[:5], status) for name, status in rows(store, "cards", "name", "status")] == [("\\udcd", "ok")] * 4


def test_what_cannot_be_searched_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDER_DEPTH", 6)
    root = shutil.copytree(DEMO, tmp_path / "in")
    (root / "dangling").symlink_to(tmp_path / "absent")
    (root / "/".join("d" * 9)).mkdir(parents=True)
    assert findings(convert(root, tmp_path / "out"))["input.unlisted"] == 2


def test_datasets_inside_an_input_are_never_read(demo_rows, tmp_path):
    root = shutil.copytree(DEMO, tmp_path / "in")
    for _ in range(2):
        assert contents(convert(root, root / "out", ("chrome",))) == demo_rows
    other = convert(root, tmp_path / "other")
    assert len(other.cards) == 4
    assert findings(other)["input.dataset"] == 1


def test_inspect_says_what_real_cards_lack(captures):
    cards = api.inspect([captures / "raw/310b-aborted", captures / "pytorch/db-level1", captures / "raw/910b-add-pmu"])
    assert [(card["rank"], card["device"], card["forms"]) for card in cards] == [
        (None, 0, ["raw"]),
        (0, 0, ["db"]),
        (1, 1, ["db"]),
        (None, 0, ["db", "text", "raw"]),
    ]
    assert "device tasks" in cards[0]["lacks"]
    assert "end_info" in cards[0]["problems"][0]
    assert cards[1]["lacks"] == []
    assert cards[3]["lacks"] == ["framework ops", "communication", "memory", "rank"]
