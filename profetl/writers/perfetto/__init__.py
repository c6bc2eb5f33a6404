"""The Perfetto trace: TrackEvent packets, encoded a column at a time."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(
    name="perfetto", plan=Deferred("profetl.writers.perfetto.writing:plan"), suffixes=(".pftrace", ".gz"), order=30
)
