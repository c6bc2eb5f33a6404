import json
import os

import pytest

from profetl import UsageError
from profetl.storage.location import Location
from profetl.watch.trigger import trigger
from tests.support.converting import profetl


def written(folder, steps, framework=None, **settings):
    trigger(Location.of(folder), steps, framework, settings)
    assert [path.name for path in folder.iterdir()] == ["profiler_config.json"]
    return json.loads((folder / "profiler_config.json").read_text())


def test_mindspore_gets_an_inclusive_window_and_flat_options(tmp_path):
    done = profetl("trigger", tmp_path, "--steps", "100-102", "--set", "mstx=True", "--set", "host_sys=cpu,mem")
    assert done.returncode == 0
    config = written(tmp_path, "100-102", aic_metrics="1", profiler_level="1")
    expected = {"start_step": 100, "stop_step": 102, "mstx": True, "host_sys": ["cpu", "mem"], "aic_metrics": 1}
    assert config.items() >= (expected | {"prof_path": "./", "export_type": ["text"], "analyse": False}).items()


def test_torch_gets_its_warmup_before_the_window_and_nested_options(tmp_path):
    config = written(tmp_path, "100-102", "torch", warmup="2", profiler_level="Level1", rank_list="[0, 3]")
    assert config.items() >= {"start_step": 98, "warmup": 2, "active": 3, "rank_list": [0, 3], "is_rank": True}.items()
    assert config["experimental_config"]["profiler_level"] == "Level1"
    assert "profiler_level" not in config


def test_other_settings_and_the_framework_are_kept_and_the_file_is_replaced_whole(tmp_path):
    (file := tmp_path / "profiler_config.json").write_text('{"prof_dir": "/data", "record_shape": true}', "utf-16")
    inode = file.stat().st_ino
    done = profetl("trigger", tmp_path, "--steps", "7")
    assert "ignores the key 'record_shape'. Did you mean 'record_shapes'?" in done.stderr
    assert file.stat().st_ino != inode
    assert json.loads(file.read_text()).items() >= {"prof_dir": "/data", "record_shape": True, "active": 1}.items()
    with pytest.raises(UsageError, match="this is a torch configuration"):
        written(tmp_path, "7", "mindspore")


@pytest.mark.parametrize(
    ("steps", "framework", "settings", "message"),
    [
        ("1-2", "mindspore", {"record_shape": "true"}, "Did you mean 'record_shapes'"),
        ("1-2", "mindspore", {"prof_dir": "x"}, "mindspore has no such option"),
        ("1-2", "mindspore", {"with_stack": "1"}, "expected true or false"),
        ("1-2", "mindspore", {"profiler_level": "level1"}, "expected one of LevelNone, Level0"),
        ("1-2", "mindspore", {"aic_metrics": "8"}, "expected one of AiCoreNone"),
        ("1-2", "torch", {"activities": "CPU,GPU"}, "each one of CPU, NPU"),
        ("1-2", "torch", {"warmup": "-1"}, "a whole number from 0"),
        ("1-2", "torch", {"warmup": "1"}, "warmup steps come first"),
        ("1-2", "torch", {"metadata": "x"}, "a JSON object"),
        ("1-2", "torch", {"active": "3"}, "--steps sets the window"),
        ("1-2", "torch", {"aic_metrics": "Memory"}, "torch_npu would reset aic_metrics below Level1"),
        ("1-2", "mindspore", {"aic_metrics": "1"}, "MindSpore would reset aic_metrics below Level1"),
        ("1-2", "mindspore", {"profiler_level": "LevelNone"}, "would reset LevelNone"),
        ("1-2", "torch", {"op_attr": "true"}, "would reset op_attr"),
        ("1-2", "torch", {"profiler_level": "Level_none"}, "mstx is off"),
        ("1-2", "torch", {"mstx_domain_include": "a"}, "would reset mstx_domain_include"),
        ("1-2", "torch", {"mstx": "true", "mstx_domain_include": "a", "mstx_domain_exclude": "b"}, "Empty one"),
        ("1-2", "torch", {"is_rank": "true"}, "would profile no rank"),
        ("1-2", "torch", {"rank_list": "1", "analyse": "true"}, "would reset analyse"),
        ("5-2", "torch", {}, "rising range"),
        ("0", "mindspore", {}, "counted from 1"),
    ],
)
def test_what_the_frameworks_would_ignore_is_refused(steps, framework, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        trigger(Location.of(tmp_path), steps, framework, settings)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def file_of_6_0(tmp_path):
    """With the keys and values that torch_npu 6.0 starts a job with."""
    off = "analyse record_shapes profile_memory with_stack with_flops with_modules is_rank"
    nested = dict.fromkeys(["l2_cache", "op_attr", "record_op_args", "msprof_tx"], False)
    nested |= {"profiler_level": "Level0", "aic_metrics": "AiCoreNone", "export_type": "text"}
    nested |= {"gc_detect_threshold": None, "data_simplification": True}
    config = {"activities": ["CPU", "NPU"], "prof_dir": "./", "active": 1, "start_step": 0, "rank_list": []}
    config |= dict.fromkeys(off.split(), False) | {"experimental_config": nested}
    (file := tmp_path / "profiler_config.json").write_text(json.dumps(config))
    os.utime(file, (0, 0))
    return file


def test_torch_npu_6_0_keeps_its_one_export_type_and_gets_no_later_option(file_of_6_0, tmp_path, caplog):
    config = written(tmp_path, "5-6", export_type="db", op_attr="true")
    assert config["experimental_config"].items() >= {"export_type": "db", "op_attr": True}.items()
    assert (config["start_step"], config["active"], config.get("warmup")) == (5, 2, None)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"export_type": "text,db"}, "6.0 takes only one"),
        ({"warmup": "1"}, "torch_npu 6.0, whose file this is, has no such option"),
        ({"rank_list": ",".join(map(str, range(128)))}, "6.0 reads at most 1,020 bytes"),
    ],
)
def test_what_torch_npu_6_0_lacks_is_refused(settings, message, file_of_6_0, tmp_path):
    with pytest.raises(UsageError, match=message):
        written(tmp_path, "5-6", **settings)
    assert file_of_6_0.stat().st_mtime == 0


def test_torch_npu_is_said_to_ignore_a_new_file_and_sees_each_later_change(tmp_path, caplog):
    seconds = []
    for steps in ("5", "6"):
        assert written(tmp_path, steps, "torch", export_type="db")["experimental_config"]["export_type"] == ["db"]
        seconds.append(int((tmp_path / "profiler_config.json").stat().st_mtime))
    assert seconds[0] < seconds[1]
    assert ["torch_npu will ignore this file" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("may_give_away", [True, False])
def test_the_mode_and_the_owner_are_kept(may_give_away, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (file := tmp_path / "profiler_config.json").write_text("{}")
    file.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(file, 1000, 1001)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    before = file.stat()
    assert written(tmp_path, "5-6")["stop_step"] == 6
    assert (file.stat().st_mode, file.stat().st_uid, file.stat().st_gid) == (0o100640, before.st_uid, before.st_gid)


def test_a_new_file_is_not_writable_by_the_group_and_a_link_stays_one(tmp_path):
    (link := tmp_path / "profiler_config.json").symlink_to(target := tmp_path / "shared/config.json")
    umask = os.umask(0o002)
    try:
        trigger(Location.of(tmp_path), "5", None, {})
    finally:
        os.umask(umask)
    assert link.is_symlink()
    assert target.stat().st_mode == 0o100644
