"""Where a card's rank, host, label and settings come from."""

import json

import pytest

from fixtures.generator.cluster import write_cards
from fixtures.generator.framework import MindSpore
from fixtures.generator.raw import Prof, kernel
from profetl.inputs.discover import InputSpec
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.readers.identity.folder_names import window_in
from profetl.readers.identity.resolve import info_by_name, world_size
from profetl.storage.location import Location
from tests.support.converting import convert, findings, rows


def process(name, above="/data/in", *files):
    return Process(
        name, Location.of("/"), f"{above}/{name}", tuple(InputFile(f, "profiler_info", None, 1) for f in files)
    )


def only_card(source, tmp_path):
    store = convert(source, tmp_path / "out")
    (card,) = rows(store, "cards")
    return card, findings(store)


def a_prof(devices=(0,), **settings):
    prof = Prof(**settings)
    for device in devices:
        kernel(prof.device(device), "Add", 1_000, 5_000, 1_000)
    return prof


def test_a_real_torch_card(converted):
    card = rows(converted("pytorch/qwen3-4ranks", "db", "auto"), "cards")[2]
    expected = {
        "rank": 2, "rank_source": "profiler_info_2.json", "device": 4, "framework": "pytorch",
        "framework_version": "2.7.1", "cann_version": "8.3.RC1", "profiler_level": "Level2",
        "metric_group": "PipeUtilization", "world_size": 4, "tp_size": 1, "pp_size": 2, "dp_size": 2,
        "session_end_ns": 1764246878042628780 - card["offset_ns"],
    }  # fmt: skip
    assert {name: card[name] for name in expected} == expected
    assert json.loads(card["settings"])["common_config"]["schedule"]["skip_first"] == 12


def test_a_real_msprof_card_has_a_host_and_no_rank(converted):
    (card,) = rows(converted("raw/910b-spmm-l2", "raw"), "cards")
    assert (card["rank"], card["rank_source"], card["pid"]) == (None, None, 1170407)
    assert (card["host"], card["host_uid"]) == ("a13-5u-a800t-a2-gpuserver-03", "7780995976512418669")


def test_the_order_of_the_sources(tmp_path):
    root = a_prof(rank=5).write(tmp_path / "in/rank6_ascend_pt").parent
    info, metadata = root / "profiler_info_3.json", root / "profiler_metadata.json"
    info.write_text('{"rank_id": "2"}')
    metadata.write_text('{"distributed_args": {"rank": 4}}')

    def rank(source=root.parent):
        card, found = only_card(source, tmp_path)
        return card["rank"], card["rank_source"], sorted(code for code in found if code.startswith("identity"))

    assert rank(InputSpec(Location.of(root), given={"rank": 1})) == (1, "pipeline file", [])
    assert rank() == (2, "profiler_info_3.json", ["identity.rank_conflict"])
    info.write_text("{}")
    assert rank() == (3, "the name profiler_info_3.json", ["identity.rank_conflict"])
    info.unlink()
    assert rank() == (4, "profiler_metadata.json", ["identity.rank_conflict"])
    metadata.unlink()
    assert rank() == (5, "info.json", [])
    for path in root.rglob("info.json*"):
        path.write_text(path.read_text().replace('"rank_id": 5', '"rank_id": -1'))
    assert rank() == (6, "folder name", ["identity.rank_from_name"])


def test_a_db_gives_its_rank_and_host(copy_of, tmp_path):
    (db,) = copy_of("pytorch/db-level0/rank1_ascend_pt").rglob("ascend*.db")
    (tmp_path / "in").mkdir()
    card, _ = only_card(db.rename(tmp_path / "in/msprof.db"), tmp_path)
    assert (card["rank"], card["rank_source"], card["host"], card["device"]) == (1, "RANK_DEVICE_MAP", "ubuntu", 1)


def test_each_device_of_a_process_has_its_own_rank(tmp_path):
    prof = a_prof(devices=(2, 3))
    for number, device in prof.devices.items():
        device.info["rank_id"] = 8 + number
    assert rows(convert(prof.write(tmp_path / "in"), tmp_path / "out"), "cards", "device", "rank") == [(2, 10), (3, 11)]


def test_mindspores_dynamic_profiler(tmp_path):
    run = MindSpore(a_prof(), rank=3)
    run.op("Add", 1_000, 2_000)
    card, _ = only_card(run.write(tmp_path / "in/rank3_start10_stop12").parent.parent, tmp_path)
    assert (card["rank"], card["profile_window"], card["capture"]) == (3, "start10_stop12", "start10_stop12")
    assert (card["framework"], card["framework_version"], card["profiler_level"]) == ("mindspore", "2.10.0", "Level1")
    settings = json.loads(card["settings"])
    assert (settings["schedule"]["active"], settings["jit_level"]) == (2, "O0")


@pytest.mark.parametrize("content", [b"", b'{"rank_id": 1, "con', b"[1]", b"\0" * 99, b"[" * 100_000])
def test_a_damaged_side_file_is_a_warning(tmp_path, content):
    root = write_cards(tmp_path / "in", 2)[1]
    for name in ("profiler_info_1.json", "profiler_metadata.json"):
        (root / name).write_bytes(content)
    card, found = only_card(root, tmp_path)
    assert (card["rank"], card["status"], found["identity.side_file_damaged"]) == (1, "ok", 2)


@pytest.mark.parametrize("odd", [None, True, -3, 10**30, float("nan"), "\ud800", "²", [[]], {"a": 1}])
def test_values_of_the_wrong_kind_are_left_out(tmp_path, odd):
    root = write_cards(tmp_path / "in", 2)[1]
    info = dict.fromkeys(("rank_id", "cann_version", "start_info"), odd) | {"end_info": {"collectionTimeEnd": odd}}
    info["config"] = {"experimental_config": {"_aic_metrics": odd, "_profiler_level": odd}}
    groups = {"a": odd, "b": {"group_name": odd, "group_rank": odd, "global_ranks": [0, odd]}}
    (root / "profiler_info_1.json").write_text(json.dumps(info))
    metadata = {"distributed_args": {"world_size": odd, "rank": odd}, "parallel_group_info": groups}
    (root / "profiler_metadata.json").write_text(json.dumps(metadata))
    card, _ = only_card(root, tmp_path)
    assert (card["rank"], card["world_size"], card["profiler_level"], card["status"]) == (1, None, None, "ok")


@pytest.mark.parametrize(
    ("name", "above", "expected"),
    [
        ("node-7_991_20260603141612661_ascend_pt", "/in", {"host": "node-7", "pid": 991}),
        ("dp0_tp1_rank9_991_20260603141612661_ascend_pt", "/in", {"rank": 9, "pid": 991}),
        ("rank-2_20240101120000_ascend_ms", "/in", {"rank": 2}),
        ("rank1/rank_4/PROF_1", "/in", {"rank": 4}),
        ("rank0-7/PROF_1", "/home/rank3/in", {}),
        ("PROF_1", "/in/rank2_start3_stop4", {"rank": 2, "profile_window": "start3_stop4"}),
        ("P0_Prefill/card", "/in", {"label": "prefill"}),
        ("card", "/in/actor_update", {"label": "actor_update"}),
        ("decoder/crank5", "/home/decode/my_prefill_rank1", {}),
    ],
)
def test_folder_names(name, above, expected):
    facts = info_by_name(process(name, above)).known()
    assert {key: value for key, value in facts.items() if value and key not in ("rank_source", "framework")} == expected


def test_what_watching_needs(tmp_path):
    assert window_in("s3://b/rank12_start100_stop102/h_1_2_ascend_ms") == "start100_stop102"
    assert window_in("rank12_start100_stop102_old/x") is None
    root = write_cards(tmp_path, 3)[0]
    files = (InputFile("profiler_metadata.json", "profiler_metadata", None, 1),)
    assert world_size(Inputs(Process("p", Location.of(root), "p", files), tmp_path)) == 3
    assert world_size(Inputs(Process("p", Location.of(root), "p", ()), tmp_path)) is None
    assert info_by_name(process("rank1", "/in", "profiler_info_7.json")).rank == 7


def test_a_side_file_as_other_programs_save_it(tmp_path):
    root = a_prof().write(tmp_path / "in/job_ascend_pt").parent
    (root / "profiler_info.JSON").write_text('{"rank_id": 3.0,}')
    (root / "profiler_metadata.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    store = convert(root, tmp_path / "out")
    assert rows(store, "cards", "rank", "status") == [(3, "ok")]
    assert any("Git LFS pointer" in message for (message,) in rows(store, "diagnostics", "message"))
