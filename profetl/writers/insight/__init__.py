"""What MindStudio Insight imports: its text and db forms, the cluster's analysis, and operator profiles."""

from profetl.plugins import Deferred
from profetl.writers import Writer

TEXT_WRITER = Writer(name="insight", plan=Deferred("profetl.writers.insight.text:plan"), order=50)
DB_WRITER = Writer(name="insight-db", plan=Deferred("profetl.writers.insight.db:plan"), order=60)
