"""Choose among the sources that say who a card is. `docs/alignment.md` gives their order."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from profetl.ascend.groups import group_hash
from profetl.dataset.card_info import CardInfo
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.readers.ascend_layout import device_of
from profetl.readers.identity import side_files
from profetl.readers.identity.folder_names import from_folder_names
from profetl.readers.identity.hardware import hardware_in
from profetl.readers.identity.side_files import rank_number

SIDE_FILE_DAMAGED = Code(
    "identity.side_file_damaged",
    "warning",
    "A small file that describes the process, such as `profiler_info_N.json`, cannot be read.",
    "The data was kept, and the other sources gave the rank and settings. Copy the file again.",
)
RANK_FROM_NAME = Code(
    "identity.rank_from_name",
    "info",
    "No file gives a card's rank, so it was taken from a folder's or file's name.",
    "Nothing, if the name is right. Otherwise give `rank` for this input in the pipeline file.",
)
RANK_CONFLICT = Code(
    "identity.rank_conflict",
    "warning",
    "The files of one card give different ranks.",
    "Check that files of two cards were not copied into one folder, or give `rank` in the pipeline file.",
)

GIVEN, FOLDER = "pipeline file", "folder name"
_RANKED_FILE = re.compile(r"(?:profiler_info|ascend_(?:pytorch|mindspore)_profiler)_(\d+)\.(?:json|db)")

Claim = tuple[str, int | None]  # a source, and the rank it gives


def identify(inputs: Inputs, cards: ProcessTables) -> None:
    """Complete the info that the form's reader found. Call it after `attach_host_rows`; the cards may have no rows."""
    process = inputs.process
    inputs.prefetch(inputs.of_kind("profiler_info", "profiler_metadata", "info", "sample"))

    def described(kind: str, translate: Callable[[dict[str, Any]], CardInfo]) -> dict[InputFile, CardInfo]:
        return {file: translate(_content(inputs, file, cards.report)) for file in inputs.of_kind(kind)}

    profiler = described("profiler_info", side_files.from_profiler_info)
    contents = {file: _content(inputs, file, cards.report) for file in inputs.of_kind("info")}
    infos = {file: side_files.from_info(content) for file, content in contents.items()}
    samples = described("sample", side_files.from_sample)
    job_metadata = _metadata(inputs, cards)
    metadata = side_files.from_metadata(job_metadata)
    folders = from_folder_names(process)

    for card in cards.devices:
        found = cards.info_of(card)
        device = -1 if card.device is None else card.device
        own = {file: info for file, info in infos.items() if device_of(file) == device}
        by_collector = {info.rank for info in (own or infos).values()} - {None}
        claims = [
            *((file.name, info.rank) for file, info in profiler.items()),
            *_ranks_in_names(inputs.of_kind("profiler_info")),
            ("profiler_metadata.json", metadata.rank),
            (found.rank_source or found.form or "the data", rank_number(found.rank)),
            *_ranks_in_names(inputs.of_kind("profile_db")),
            ("info.json", by_collector.pop() if len(by_collector) == 1 else None),
        ]
        chosen = _rank(process, claims, folders.rank, cards.report)
        card.info.rank, card.info.rank_source = chosen.rank, chosen.rank_source

    from_reader = cards.info
    stated = CardInfo().filled_from(*profiler.values(), metadata)
    # The framework knows its settings best, and the reader the hardware and the times.
    settings = CardInfo(settings=stated.settings, profiler_level=stated.profiler_level, metadata=stated.metadata)
    info = _given(process).filled_from(settings, from_reader, stated, *infos.values(), *samples.values(), folders)
    info.rank = info.rank_source = info.device = None  # each card has its own
    if info.clock == "monotonic" and from_reader.session_end_ns is None:  # the side files give Unix times
        info.session_start_ns, info.session_end_ns = None, None
    cards.info = info

    devices = {device_of(file) for file in process.files} - {-1} if stated.device is None else {stated.device}
    for card in cards.devices:
        has_device_rows = any(map(card.rows, ("tasks", "kernels", "collectives")))
        if card.device is None and card.info.device is None and len(devices) == 1 and has_device_rows:
            (card.info.device,) = devices
        if has_device_rows or card.device is not None:
            number = card.info.device if card.device is None else card.device
            nearest = sorted(contents, key=lambda file: (device_of(file) != number, device_of(file) < 0))
            card.info = card.info.filled_from(*(hardware_in(contents[file], number) for file in nearest))
    _add_groups(cards.host, side_files.groups_in(job_metadata))


def info_by_name(process: Process) -> CardInfo:
    """What is known without opening a file: all that there is of a card that cannot be read."""
    folders = from_folder_names(process)
    claims = _ranks_in_names(process.of_kind("profiler_info", "profile_db"))
    return _given(process).filled_from(_rank(process, claims, folders.rank, lambda _: None), folders)


def world_size(inputs: Inputs) -> int | None:
    """How many ranks the job has at least, by the process's `profiler_metadata.json`."""
    sizes = []
    for file in inputs.of_kind("profiler_metadata"):
        metadata = _content(inputs, file, lambda _: None)
        sizes.append(side_files.from_metadata(metadata).world_size or 0)
        sizes += [max(group["members"]) + 1 for group in side_files.groups_in(metadata) if group["members"]]
    return max(sizes, default=0) or None


def _content(inputs: Inputs, file: InputFile, report: Callable[[Diagnostic], None]) -> dict[str, Any]:
    try:
        return inputs.json(file)
    except (InputError, OSError) as error:
        inputs.had_read_error |= isinstance(error, OSError)
        cause = error.cause if isinstance(error, InputError) else f"it cannot be read ({type(error).__name__})"
        report(SIDE_FILE_DAMAGED(f"{cause}, so it was left out", file=file.path))
        return {}


def _metadata(inputs: Inputs, cards: ProcessTables) -> dict[str, Any]:
    """The file's keys, over those that a db holds."""
    from_reader = cards.info.metadata or cards.host.info.metadata or {}
    metadata = dict(json.loads(from_reader) if isinstance(from_reader, str) else from_reader)
    for file in inputs.of_kind("profiler_metadata"):
        metadata |= _content(inputs, file, cards.report)
    return metadata


def _rank(
    process: Process, claims: list[Claim], by_folder: int | None, report: Callable[[Diagnostic], None]
) -> CardInfo:
    if "rank" in process.given:
        return CardInfo(rank=int(process.given["rank"]), rank_source=GIVEN)
    claims = [(source, rank) for source, rank in claims if rank is not None]
    if not claims and by_folder is not None:
        report(RANK_FROM_NAME(f"no file gives a rank, so rank {by_folder} comes from the folder's name"))
        return CardInfo(rank=by_folder, rank_source=FOLDER)
    source, rank = claims[0] if claims else (None, None)
    for other_source, other in claims:
        if other != rank:
            report(RANK_CONFLICT(f"{source} gives rank {rank}, which was used, but {other_source} gives {other}"))
    return CardInfo(rank=rank, rank_source=source)


def _ranks_in_names(files: Iterable[InputFile]) -> list[Claim]:
    matches = (_RANKED_FILE.fullmatch(file.name) for file in files)
    return [(f"the name {match[0]}", rank_number(match[1])) for match in matches if match]


def _given(process: Process) -> CardInfo:
    return msgspec.convert(process.given, CardInfo)


def _add_groups(card: CardTables, groups: list[dict[str, Any]]) -> None:
    """The stage across cards merges these with the reader's rows, whose hash wins over one made from the name."""
    known = card.read("comm_groups", ["name", "comm_group"]).to_pylist() if card.rows("comm_groups") else []
    hashes = {row["name"]: row["comm_group"] for row in known if row["comm_group"]}
    for group in groups:
        group["comm_group"] = hashes.get(group["name"]) or group_hash(group["name"])
        group["members"] = group["members"] and json.dumps(group["members"], separators=(",", ":"))
    card.append_rows("comm_groups", groups)
