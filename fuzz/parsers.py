"""The quick depth: only the code that parses one file, with what surrounds it found once beforehand."""

import shutil
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.formats.csv.reader import read_rows
from profetl.formats.json import table
from profetl.formats.json.document import read_text
from profetl.formats.json.events import read_events
from profetl.inputs.candidate import Candidate
from profetl.inputs.discover import InputSpec
from profetl.inputs.discover.recognise import Recogniser
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.config import load
from profetl.pipeline.discovery import discover
from profetl.readers import installed, named
from profetl.readers.ascend_layout import SIDE_KINDS
from profetl.readers.db.database import Database
from profetl.readers.framework import reading as framework
from profetl.readers.framework.files import Files
from profetl.readers.framework.torch import layouts
from profetl.readers.horizon import console, log, sheet
from profetl.readers.identity.resolve import identify
from profetl.readers.kineto.events import classify
from profetl.readers.kineto.header import read_header
from profetl.readers.operator.blocks import find_blocks
from profetl.readers.raw.device import aicpu_collectives, readings, ts_track
from profetl.readers.raw.device.spans import read_task_log
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import prof_directories
from profetl.readers.raw.host import communication, launches, operators, tracks
from profetl.readers.raw.host.calls import API, Calls
from profetl.readers.raw.host.fusions import FUSION, MODEL_NAME
from profetl.readers.raw.kinds import KINDS
from profetl.readers.raw.slices import Slice
from profetl.readers.raw.versions import fitting
from profetl.storage.archives import unpack
from profetl.storage.location import Location

# The kinds that the task join reads, and their layouts.
RAW_LAYOUTS = {
    "api_event": [API],
    "node_basic_info": [operators.BASICS],
    "node_attr_info": [operators.ATTRIBUTES],
    "tensor_info": [operators.TENSORS],
    "context_id_info": [operators.CONTEXTS],
    "memcpy_info": launches.COPIES,
    "logic_stream_info": [launches.LOGICAL],
    "hccl_info": [communication.TASK],
    "hccl_op_info": communication.OPERATORS,
    "mc2_comm_info": [aicpu_collectives.STREAMS],
    "aicpu": aicpu_collectives.OPERATORS,
    "fusion_op_info": [FUSION],
    "graph_id_map": [MODEL_NAME],
    "ffts_profile": [readings.FFTS],
    "aicore": [readings.AI_CORE],
}
FRAMEWORK_LAYOUTS = {
    "torch.op_range": layouts.OPS,
    "torch.op_mark": layouts.MARKS,
    "torch.memory_usage": layouts.MEMORY,
    "torch.python_tracer_hash": layouts.FUNCTIONS,
}
HORIZON = {"horizon_log": log.parse, "horizon_csv": sheet.parse, "horizon_console": console.parse}


def parsers_of(scenes: Path, names: Iterable[str], scratch: Path) -> dict[str, Callable[[], object]]:
    """For each file of the scenes, which must be unchanged, a function that parses it as it then is."""
    scratch.mkdir(exist_ok=True)
    found, recogniser = {}, Recogniser(installed())
    for scene in sorted({name.partition("/")[0] for name in names}):
        for process in discover([InputSpec(Location.of(scenes / scene))], Diagnostics(), scratch / "archives"):
            for file in process.files:
                found[process.root.local / file.path] = FileParser(process, file, scratch).parse

    def parser(path: Path) -> Callable[[], object]:
        if path.suffix == ".yaml":
            return partial(load, Location.of(path))
        if path.parent.name.startswith("renamed-"):
            return lambda: recogniser.classify(Candidate(Location.of(path), path.stat().st_size))
        return found.get(path.resolve()) or found.get(path) or partial(_unpack, path, scratch / "members")

    return {name: parser(scenes / name) for name in names}


class FileParser:
    def __init__(self, process: Process, file: InputFile, scratch: Path) -> None:
        self._file, self._scratch, self._whole = file, scratch, process
        self._kind = Slice.of(file, None).kind if file.kind in ("raw_slice", "raw_done") else None
        self._process = replace(process, files=tuple(filter(self._is_needed, process.files)))
        if self._kind == "capture_op_info":
            _ = self._calls

    def _is_needed(self, other: InputFile) -> bool:
        if other.kind in (*SIDE_KINDS, "profiler_info", "db_wal", "profile_db"):
            return other.form in (None, self._file.form) or self._file.kind == "framework"
        if self._kind and other.kind in ("raw_slice", "raw_done"):
            return Slice.of(other, None).kind in (self._kind, "hash_dic")
        return other == self._file

    def parse(self) -> None:
        inputs, cards, file = Inputs(self._process, self._scratch), ProcessTables(self._scratch), self._file
        path, report = inputs.path(file), cards.report
        if self._kind:
            self._raw(inputs, cards)
        elif file.kind in SIDE_KINDS:
            prof = ProfDirectory(inputs, cards, prof_directories(inputs, report)[0], report)
            prof.clocks(next(folder for folder in prof.folders if folder.path == file.folder))
        elif file.form is None:
            identify(inputs, cards)
        elif file.kind in HORIZON:
            HORIZON[file.kind](read_text(path, file.path), file.path, report)
        elif file.name in FRAMEWORK_LAYOUTS:
            _drain(Files(inputs, cards).records(file.name, FRAMEWORK_LAYOUTS[file.name]))
        elif file.kind == "framework":
            framework.read(inputs, cards)
        elif file.form == "db":
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:  # for a copy with its log played
                opened = inputs.of_kind("profile_db")[0] if file.kind == "db_wal" else file
                _database(Inputs(self._process, Path(scratch)), opened)
        elif file.kind == "kineto_trace":
            _drain(read_events(path, file.path, report, partial(classify, base_ns=read_header(path).base_ns or 0)))
        elif file.kind in ("trace", "simulator_trace"):
            _drain(read_events(path, file.path, report, _event_columns))
        elif file.kind == "visualize_data":
            _drain(find_blocks(path, file.path, report))
        elif file.name.endswith(".csv"):
            _cells(read_rows(path, file.path, report, ()), path)
        elif file.name.startswith("op_summary"):
            _cells(table.read_rows(path, file.path, report), path)
        else:
            named(file.form).read(inputs, cards)

    def _raw(self, inputs: Inputs, cards: ProcessTables) -> None:
        prof = ProfDirectory(inputs, cards, prof_directories(inputs, cards.report)[0], cards.report)
        folder = next(folder for folder in prof.folders if f"{folder.path}/data".lstrip("/") == self._file.folder)
        name, is_sampled = self._kind, "sampled-" in str(self._process.root)
        file = folder.file(name)
        if name in RAW_LAYOUTS and not is_sampled:
            file.gather(fitting(file, RAW_LAYOUTS[name], prof.texts))
        elif name.startswith(("task_track", "capture_stream_info")):
            file, form = tracks.versioned(prof, name.removesuffix("_v2"))
            file.gather(form)
        elif name == "capture_op_info":
            operators.Operators(prof, self._calls)
        elif name in ("stars_soc", "hwts"):
            read_task_log(prof, folder, prof.packing)
        elif name == "ts_track":
            ts_track.with_tag(
                prof, folder, 3 if prof.chip.scheduler == "ts" else 10, ts_track.tagged(32 + 8 * bool(prof.chip.number))
            )
        elif name.endswith("_dic"):
            _ = prof.texts
        elif reads := [kind.read for kind in KINDS if kind.read and kind.is_named(name, folder)]:
            for read in reads:
                read(prof, folder)
        else:
            file.integrity(None)

    @cached_property
    def _calls(self) -> Calls:
        inputs = Inputs(self._whole, self._scratch)
        return Calls(ProfDirectory(inputs, ProcessTables(self._scratch), prof_directories(inputs)[0], lambda _: None))


def _drain(batches: Iterable[object]) -> None:
    deque(batches, maxlen=0)


def _one_of(choices: list, path: Path) -> object:
    """The content chooses, so that an input always does the same."""
    return choices[zlib.crc32(path.read_bytes()) % len(choices)]


def _event_columns(events) -> None:
    events.labels("name"), events.ns("ts"), events.integers("tid"), events.raw("args")


def _cells(batches: Iterable, path: Path) -> None:
    for rows in batches:
        if names := rows.unused():
            name = _one_of(names, path)
            rows.text(name), rows.floats(name), rows.integers(name)


def _database(inputs: Inputs, file: InputFile) -> None:
    """The list of tables, and one of them."""
    db = Database(inputs, file)
    chosen = _one_of(list(db.tables.values()), inputs.path(file))
    columns = [name for name in chosen.columns if name.isidentifier()]
    db.read(chosen.name, " ".join(columns[:2]), " ".join(columns[2:3]), " ".join(columns[3:4]))
    _drain(db.findings())


def _unpack(path: Path, folder: Path) -> None:
    try:
        unpack(path, path.name, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
