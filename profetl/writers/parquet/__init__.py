"""A selection of a dataset, as a dataset of its own. Only `export` needs this: `convert` publishes its Parquet."""

from profetl.plugins import Deferred
from profetl.writers import Writer

WRITER = Writer(name="parquet", plan=Deferred("profetl.writers.parquet.writing:plan"), order=10)
