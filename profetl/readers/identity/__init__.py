"""Who a card is: its rank, host, label, settings and groups. `docs/alignment.md` gives the order of the sources."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from profetl.ascend.groups import group_hash
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.readers.identity import side_files
from profetl.readers.identity.folder_names import place_facts, window_in
from profetl.readers.identity.side_files import Facts, rank_number

__all__ = ["facts_by_name", "identify", "window_in", "world_size"]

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
    """Complete the facts that the form's reader found. `inspect` calls this too, on cards with no rows."""
    process = inputs.process
    inputs.prefetch(inputs.of_kind("profiler_info", "profiler_metadata", "info", "sample"))

    def described(kind: str, translate: Callable[[dict[str, Any]], Facts]) -> dict[InputFile, Facts]:
        return {file: translate(_content(inputs, file, cards.report)) for file in inputs.of_kind(kind)}

    profiler = described("profiler_info", side_files.from_profiler_info)
    infos = described("info", side_files.from_info)
    samples = described("sample", side_files.from_sample)
    metadata = side_files.from_metadata(_metadata(inputs, cards))
    place = place_facts(process)

    def choose_rank(card: CardTables | None) -> Facts:
        found = cards.facts | (card.facts if card else {})
        device = card and (-1 if card.device is None else card.device)
        own = {file: facts for file, facts in infos.items() if file.device == device}
        collector = {facts.get("rank") for facts in (own or infos).values()} - {None}
        claims = [
            *((file.name, facts.get("rank")) for file, facts in profiler.items()),
            *_ranks_in_names(inputs.of_kind("profiler_info")),
            ("profiler_metadata.json", metadata.get("rank")),
            (found.get("rank_source") or found.get("form") or "db", rank_number(found.get("rank"))),
            *_ranks_in_names(inputs.of_kind("profile_db")),
            ("info.json", collector.pop() if len(collector) == 1 else None),
        ]
        return _rank(process, claims, place.get("rank"), cards.report)

    for card in cards.devices:
        card.facts |= choose_rank(card)
    rank = {name: cards.devices[0].facts[name] for name in ("rank", "rank_source")} if cards.devices else None

    stated = _first_of([*profiler.values(), metadata])
    devices = {stated.pop("device", None)} - {None} or {file.device for file in process.files} - {-1}
    # The framework knows its settings best, and the reader the hardware and the times.
    settings: Facts = {name: stated[name] for name in ("settings", "profiler_level", "metadata") if name in stated}
    sources: list[Facts] = [process.given, rank or choose_rank(None), settings, cards.facts, stated]
    facts = _first_of([*sources, *infos.values(), *samples.values(), place])
    if facts.get("clock") == "monotonic" and "session_end_ns" not in cards.facts:
        facts |= {"session_start_ns": None, "session_end_ns": None}
    cards.facts |= facts | (rank or {})
    for card in cards.devices:
        if card.device is None and len(devices) == 1 and any(map(card.rows, ("tasks", "kernels", "collectives"))):
            card.facts.setdefault("device", *devices)
    _add_groups(cards.host, side_files.groups_in(metadata.get("metadata", {})))


def facts_by_name(process: Process) -> Facts:
    """What is known without opening a file: all that there is of a card that cannot be read."""
    place = place_facts(process)
    claims = _ranks_in_names(process.of_kind("profiler_info", "profile_db"))
    return place | _rank(process, claims, place.get("rank"), lambda _: None) | process.given


def world_size(inputs: Inputs) -> int | None:
    """How many ranks the job has at least, by the process's `profiler_metadata.json`."""
    sizes = []
    for file in inputs.of_kind("profiler_metadata"):
        metadata = _content(inputs, file, lambda _: None)
        sizes.append(side_files.from_metadata(metadata).get("world_size", 0))
        sizes += [max(group["members"]) + 1 for group in side_files.groups_in(metadata) if group["members"]]
    return max(sizes, default=0) or None


def _content(inputs: Inputs, file: InputFile, report: Callable[[Diagnostic], None]) -> dict[str, Any]:
    try:
        return inputs.json(file)
    except (InputError, OSError) as error:
        cause = error.cause if isinstance(error, InputError) else f"it cannot be read ({type(error).__name__})"
        report(SIDE_FILE_DAMAGED(f"{cause}, so it was left out", file=file.path))
        return {}


def _metadata(inputs: Inputs, cards: ProcessTables) -> dict[str, Any]:
    """The file's keys, over those that a db holds."""
    from_reader = cards.facts.get("metadata") or cards.host.facts.get("metadata") or {}
    metadata = dict(json.loads(from_reader) if isinstance(from_reader, str) else from_reader)
    for file in inputs.of_kind("profiler_metadata"):
        metadata |= _content(inputs, file, cards.report)
    return metadata


def _rank(process: Process, claims: list[Claim], by_folder: int | None, report: Callable[[Diagnostic], None]) -> Facts:
    if "rank" in process.given:
        return {"rank": process.given["rank"], "rank_source": GIVEN}
    claims = [(source, rank) for source, rank in claims if rank is not None]
    if not claims and by_folder is not None:
        report(RANK_FROM_NAME(f"no file gives a rank, so rank {by_folder} comes from the folder's name"))
        return {"rank": by_folder, "rank_source": FOLDER}
    source, rank = claims[0] if claims else (None, None)
    for other_source, other in claims:
        if other != rank:
            report(RANK_CONFLICT(f"{source} gives rank {rank}, which was used, but {other_source} gives {other}"))
    return {"rank": rank, "rank_source": source}


def _ranks_in_names(files: Iterable[InputFile]) -> list[Claim]:
    matches = (_RANKED_FILE.fullmatch(file.name) for file in files)
    return [(f"the name {match[0]}", rank_number(match[1])) for match in matches if match]


def _first_of(sources: Iterable[Facts]) -> Facts:
    facts: Facts = {}
    for source in sources:
        facts = {name: value for name, value in source.items() if value is not None} | facts
    return facts


def _add_groups(card: CardTables, groups: list[Facts]) -> None:
    """The stage across cards merges these with the reader's rows, whose hash wins over one made from the name."""
    known = card.read("comm_groups", ["name", "comm_group"]).to_pylist()
    hashes = {row["name"]: row["comm_group"] for row in known if row["comm_group"]}
    for group in groups:
        group["comm_group"] = hashes.get(group["name"]) or group_hash(group["name"])
        group["members"] = group["members"] and json.dumps(group["members"], separators=(",", ":"))
    card.append_rows("comm_groups", groups)
