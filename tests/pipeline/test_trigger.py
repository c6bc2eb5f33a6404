import json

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
    config = written(tmp_path, "100-102", aic_metrics="1")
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
        ("5-2", "torch", {}, "rising range"),
        ("0", "mindspore", {}, "counted from 1"),
    ],
)
def test_what_the_frameworks_would_ignore_is_refused(steps, framework, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        trigger(Location.of(tmp_path), steps, framework, settings)
    assert not list(tmp_path.iterdir())
