"""`report.html`: the summary in full, as one file that loads nothing."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(
    name="report", plan=Deferred("profetl.writers.report.writing:plan"), suffixes=(".html",), order=70, runs_alone=True
)
