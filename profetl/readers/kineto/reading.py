"""Read one process of a trace."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import ints
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.formats.json.events import read_events
from profetl.inputs.candidate import Candidate
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.kineto.collectives import add_collectives
from profetl.readers.kineto.events import EARLIEST_UNIX_NS, classify, per_label
from profetl.readers.kineto.header import Header, peek_header, read_header
from profetl.readers.kineto.links import Links
from profetl.readers.kineto.memory import add_memory
from profetl.readers.kineto.part import Part
from profetl.readers.kineto.trace import Trace, columns_for

UNKNOWN_EVENTS = Code(
    "kineto.unknown_events",
    "warning",
    "Events of a torch.profiler trace have a phase that the profiler does not write, or no readable time.",
    "Slices are kept with a null start, and the others are skipped. Convert the trace as the profiler wrote it.",
)
DAMAGED_HEADER = Code(
    "kineto.damaged_header",
    "warning",
    "The keys before a torch.profiler trace's events are not valid JSON.",
    "The rank, devices and clock origin were kept where they are whole. `add_metadata_json` must be given valid JSON.",
)
SEVERAL_PROCESSES = Code(
    "kineto.several_processes",
    "warning",
    "Several processes were merged into a torch.profiler trace, in a way that does not tell them apart.",
    "Steps, launch links and totals mix the processes. Convert the ranks' own traces.",
)
NO_ORIGIN = Code(
    "kineto.no_clock_origin",
    "warning",
    "A torch.profiler trace has relative times but no `baseTimeNanoseconds`: it is cut off, or a script dropped it.",
    "Durations hold. Convert the trace as the profiler wrote it, or align the cards with `--align start`.",
)


def describe(inputs: Inputs, cards: ProcessTables) -> None:
    (file,) = inputs.of_kind("kineto_trace")
    header, part = peek_header(Candidate(inputs.process.root / file.path, file.size)), _part(inputs, file)
    cards.info.update((header.of_part(part.rank) if part else header).info())


def _part(inputs: Inputs, file: InputFile) -> Part | None:
    return None if inputs.process.part is None else Part(inputs.process.part, file.parts, file.path)


def read(inputs: Inputs, cards: ProcessTables) -> None:
    (file,) = inputs.of_kind("kineto_trace")
    header, part = read_header(inputs.path(file)), _part(inputs, file)
    header = header.of_part(part.rank) if part else header
    path, trace = inputs.path(file), Trace(cards, file.path)
    for events in read_events(path, file.path, cards.report, partial(classify, base_ns=header.base_ns or 0)):
        trace.add(events, part.owns(events) if part else None)
    links = Links(trace)
    _add_tasks(trace, links)
    add_collectives(trace, links, header)
    add_memory(trace, links)
    links.add_operator_flows()
    for rows in trace.batches("markers"):
        trace.append("markers", rows.drop_columns(["pid", "tid"]), kind="start/end")
    _add_others(trace)
    _describe_cards(trace, header)
    cards.report(UNKNOWN_EVENTS("events have an unknown phase", file=file.path, count=trace.count("unknown")))
    cards.report(UNKNOWN_EVENTS("events have no time", file=file.path, count=trace.untimed))


def _add_tasks(trace: Trace, links: Links) -> None:
    for rows in trace.batches("kernels"):
        ids = trace.append("tasks", rows.drop_columns(["extra"]))
        trace.append("kernels", rows, id=ids)
        links.add_launch_flows(links.launch_of(rows), ids)
    for rows in trace.batches("copies"):
        links.add_launch_flows(links.launch_of(rows), trace.append("tasks", rows))


def _add_others(trace: Trace) -> None:
    """Whatever has no table of its own, such as a device's synchronisations, under the trace's names of its lanes."""
    metadata = trace.read("metadata", "name", "layer", "lane", "value").to_pylist()
    layers = {row["layer"]: row["value"] for row in metadata if row["name"] == "process_name"}
    layers |= {row["layer"]: row["value"] for row in metadata if row["name"] == "process_labels"}
    lanes = {f"{row['layer']}\n{row['lane']}": row["value"] for row in metadata if row["name"] == "thread_name"}

    def layer_of(rows: pa.RecordBatch) -> pa.Array:
        return per_label(rows["layer"], lambda pid: layers.get(pid) or pid or "Trace")

    for rows in trace.batches("others"):
        places = pc.binary_join_element_wise(rows["layer"].cast(pa.string()), rows["lane"].cast(pa.string()), "\n")
        lane = per_label(
            places.dictionary_encode(), lambda at: (lanes.get(at) or at.rpartition("\n")[2]).strip() or None
        )
        ids = trace.cards.new_ids("events", len(rows))
        named = pa.record_batch(columns_for("events", rows) | {"id": ids, "layer": layer_of(rows), "lane": lane})
        # A device that ran nothing gets no card for a synchronisation alone.
        device = ints(rows["device"])
        on_device = np.isin(device, [card.device for card in trace.cards.devices if card.device is not None])
        trace.cards.host.append("events", named.filter(~on_device))
        trace.cards.append_by_device("events", device[on_device], columns_for("events", named.filter(on_device)))
    for rows in trace.batches("counters"):
        trace.cards.host.append(
            "counters", columns_for("counters", rows) | {"layer": layer_of(rows), "ts_ns": rows["start_ns"]}
        )


def _describe_cards(trace: Trace, header: Header) -> None:
    cards = trace.cards
    cards.info.update(header.info())
    for card in cards.devices:
        card.info.chip = header.chip(card.device)
    pids = [pid for kind in ("ops", "calls") for pid in trace.read(kind, "pid")["pid"].unique().drop_null().to_pylist()]
    cards.info.pid = next(iter(pids), None)
    labels = trace.read("metadata", "name", "value").to_pylist()
    hosts = sum(row["name"] == "process_labels" and "CPU" in (row["value"] or "") for row in labels)
    if max(hosts, len(set(pids))) > 1:
        cards.report(SEVERAL_PROCESSES("it holds several processes, which were read as one", file=trace.file))
    if header.is_damaged:
        cards.report(DAMAGED_HEADER("the keys before the events are not valid JSON", file=trace.file))
    if trace.latest_ns is not None and trace.latest_ns < EARLIEST_UNIX_NS:
        cards.info.clock = "monotonic"
        cards.report(NO_ORIGIN("times do not count from 1970, and nothing says from when", file=trace.file))
