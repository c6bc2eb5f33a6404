"""The Chrome trace: Trace Event JSON, counted from the first instant so that a double holds every nanosecond."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(
    name="chrome", plan=Deferred("profetl.writers.chrome.writing:plan"), suffixes=(".json", ".gz"), order=40
)
