"""`profile.sqlite`: the same tables, with keys, indexes, the views and a search over names."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(name="sqlite", plan=Deferred("profetl.writers.sqlite.writing:plan"), suffixes=(".sqlite",), order=20)
