"""The task join: what the host launched, joined to what each device ran.

It reads these in turn. Each step is given all that it needs by those before it.

    host/calls          the API calls, in which every other host record lies
    host/operators      what each operator is: its type, blocks and tensors
    host/launches       each task that was handed to a device, and the operator that it belongs to
    device/spans        when each task ran
    device/matching     the launch of each span. Start here to learn how a kernel gets its name
    device/collectives  the collectives that tasks make up
    device/task_tables  the rows of `tasks` and `kernels`
    device/metrics      each kernel's hardware counters
"""

from profetl import resources
from profetl.columns.threads import in_background
from profetl.readers.raw.completeness import report_missing
from profetl.readers.raw.device.aicpu_collectives import with_expanded
from profetl.readers.raw.device.collectives import add_collectives, launched_by_host
from profetl.readers.raw.device.frequency import Frequency
from profetl.readers.raw.device.metrics import KernelMetrics
from profetl.readers.raw.device.spans import read_task_log
from profetl.readers.raw.device.task_tables import add_tasks
from profetl.readers.raw.device.tasks import Device, join_device
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.host.communication import Communication
from profetl.readers.raw.host.fusions import add_fusions
from profetl.readers.raw.host.launches import LaunchLog

_TABLES = ("api_calls", "tasks", "kernels", "kernel_metrics", "collectives", "comm_tasks", "comm_groups", "fusions")


def join_tasks(prof: ProfDirectory) -> None:
    folders = prof.devices if prof.chip.scheduler else []
    frequencies = {folder: Frequency(prof, folder) for folder in folders}
    if prof.cards.wants("counters"):
        for frequency in frequencies.values():
            frequency.add_counters()
    if not prof.cards.wants(*_TABLES):
        return

    # Each device's log is read in a second thread, while this one reads the host or joins the device before it.
    packing = prof.packing
    logs = (read_task_log(prof, folder, packing) for folder in folders)
    log_bytes = [sum(piece.file.size for piece in folder.file(prof.chip.log_kind).slices) for folder in folders]
    is_large = max(log_bytes, default=0) > 2 * resources.current().spool_bytes
    with in_background(lambda: next(logs, None), is_large=is_large) as next_log:
        host, communication = _read_host(prof)
    prof.cards.end_stage()
    while log := next_log.result():
        with in_background(lambda: next(logs, None), is_large=is_large) as next_log:
            is_last = log.folder is folders[-1]
            _add_device(join_device(prof, host, log), communication, frequencies[log.folder], is_last=is_last)


def _read_host(prof: ProfDirectory) -> tuple[LaunchLog, Communication]:
    calls = Calls(prof)
    prof.cards.end_stage()
    communication = Communication(prof, calls)
    add_fusions(prof, calls)
    host = LaunchLog(prof, calls)
    del calls.nodes.row, calls.nodes.type  # the launches now hold what they say
    report_missing(prof, host.launches.device[:-1], has_nodes=calls.nodes.size > 0)
    return host, communication


def _add_device(device: Device, communication: Communication, frequency: Frequency, *, is_last: bool) -> None:
    device.prof.cards.end_stage()
    collectives = with_expanded(device, launched_by_host(device, communication))
    is_lossy = _has_lost_records(device)
    kernels = add_tasks(device, collectives.members, is_lossy=is_lossy)
    add_collectives(device, collectives)
    if is_last:
        del device.host.launches  # the largest columns, which the metrics do not need
    device.prof.cards.end_stage()
    if device.prof.cards.wants("kernel_metrics"):
        KernelMetrics(device, kernels, frequency, is_lossy=is_lossy).add()


def _has_lost_records(device: Device) -> bool:
    """Whether any of the files that went into a device's tasks and collectives has lost records."""
    prof = device.prof
    files = [*prof.host.kinds.values(), device.log.file, device.folder.file("ts_track"), device.folder.file("aicpu")]
    return device.host.is_incomplete or not prof.texts.type_names or any(file.has_reported_loss for file in files)
