"""A target is some scenes, and which of their files the fuzzer may replace."""

import re
from dataclasses import dataclass
from pathlib import Path

from fuzz.scenes import SCENES


@dataclass(frozen=True)
class Target:
    scenes: str  # both are regular expressions
    files: str = ""

    def write(self, folder: Path) -> list[str]:
        """Write the scenes. Returns the files that may be replaced."""
        for name, write in SCENES.items():
            if re.match(self.scenes, name):
                write(folder / name)
        files = (path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file())
        return [file for file in files if re.search(self.files, file)]


TARGETS = {
    "records": Target("work-", r"/data/"),
    "old-records": Target("old-", r"/data/.*(hccl|msproftx|memcpy|aicpu|capture_|task_track)"),
    "samples": Target("sampled-", r"/data/(?!.*(api_event|compact\.(task|node)|_dic|stars_soc\.|hwts))"),
    "side-files": Target(
        r"work-(310|910b|950)$|sampled-(hardware-[05]|usage|cores-5|soc-15)|torch-new|mindspore",
        r"/(\w+_info|info\.|sample\.|\w+_start|profiler_meta)[^/]*(?<!slice_0)$",
    ),
    "framework": Target("torch-|mindspore", r"/FRAMEWORK/"),
    "db": Target("db-", r"\.db(-wal)?$"),
    "json": Target("text-", r"/(?!profiler_)[^/]*\.json$"),
    "csv": Target("text-", r"\.csv$"),
    "operator": Target("operator-"),
    "kineto": Target("kineto-"),
    "horizon": Target("horizon-"),
    "discovery": Target("packed-|renamed-"),
    "pipeline": Target("pipelines"),
}
