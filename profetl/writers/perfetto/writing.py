"""Plan the Perfetto trace's files."""

from profetl.dataset.reader import Store
from profetl.writers import Options, WriteTask
from profetl.writers.perfetto.packets import PerfettoEncoder
from profetl.writers.timeline import files
from profetl.writers.timeline.projection import Style


def plan(store: Store, options: Options) -> list[WriteTask]:
    return files.plan(store, options, files.Format("perfetto", ".pftrace", Style(extra_lanes=True), PerfettoEncoder))
