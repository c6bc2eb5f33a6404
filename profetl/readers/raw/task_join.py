"""The work of a run: the host's calls, and each device's tasks joined to their launches."""

from concurrent.futures import wait

from profetl import resources
from profetl.columns.threads import thread_pool
from profetl.readers.raw.completeness import report_missing
from profetl.readers.raw.device.aicpu_collectives import with_expanded
from profetl.readers.raw.device.collectives import add_collectives, launched_by_host, name_tasks
from profetl.readers.raw.device.frequency import Frequency
from profetl.readers.raw.device.metrics import KernelMetrics
from profetl.readers.raw.device.spans import Spans
from profetl.readers.raw.device.tasks import Tasks
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.host.communication import Communication
from profetl.readers.raw.host.fusions import add_fusions
from profetl.readers.raw.host.launches import Launches

_TABLES = ("api_calls", "tasks", "kernels", "kernel_metrics", "collectives", "comm_tasks", "comm_groups", "fusions")


def join_tasks(prof: ProfDirectory) -> None:
    devices = prof.devices if prof.chip.scheduler else []
    frequencies = [Frequency(prof, folder) for folder in devices]
    for frequency in frequencies if prof.cards.wants("counters") else ():
        frequency.add_counters()
    if not prof.cards.wants(*_TABLES):
        return

    prof.has_wide_streams  # noqa: B018  # settled before two threads ask for it
    with thread_pool(1) as pool:  # a device's log is paired while the host, or the device before it, is read
        ahead = [pool.submit(Spans, prof, folder) for folder in devices[:1]]
        wait(ahead if resources.current().threads == 1 else ())
        launches = Launches(prof)
        communication = Communication(prof, launches.calls)
        add_fusions(prof, launches.calls)
        if not prof.host.file("mc2_comm_info"):
            launches.calls.nodes.close()
        report_missing(prof, launches["device"][:-1], has_nodes=launches.calls.nodes.size > 0)
        for at, folder in enumerate(devices):
            spans = ahead.pop().result()
            ahead += [pool.submit(Spans, prof, following) for following in devices[at + 1 : at + 2]]
            _add_device(Tasks(launches, folder, spans), communication, frequencies[at])


def _add_device(tasks: Tasks, communication: Communication, frequency: Frequency) -> None:
    collectives = with_expanded(tasks, launched_by_host(tasks, communication))
    name_tasks(tasks, collectives)
    tasks.add()
    add_collectives(tasks, collectives)
    if tasks.prof.cards.wants("kernel_metrics"):
        KernelMetrics(tasks, frequency).add()
