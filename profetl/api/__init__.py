"""The public functions, which `profetl` exports and the command line calls."""

from profetl.api.dataset import Dataset
from profetl.api.jobs import convert, export, inspect, open, run, verify
from profetl.errors import ProfetlError, UsageError

__all__ = ["Dataset", "ProfetlError", "UsageError", "convert", "export", "inspect", "open", "run", "verify"]
