"""`findings/`: the findings and the critical path as Parquet, for tools that follow many runs."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(name="findings", plan=Deferred("profetl.writers.findings.writing:plan"), order=80, runs_alone=True)
