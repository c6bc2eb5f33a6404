"""The public functions, which `profetl` exports and the command line calls."""

from profetl.api.comparing import compare
from profetl.api.dataset import Dataset
from profetl.api.jobs import convert, export, inspect, open, run, verify
from profetl.diagnostics import Code
from profetl.errors import InputError, ProfetlError, UsageError
from profetl.inputs.forms import Layout
from profetl.readers import Reader
from profetl.writers import Writer

__all__ = ["Dataset", "ProfetlError", "UsageError", "compare", "convert", "export", "inspect", "open", "run", "verify"]
__all__ += ["Code", "InputError", "Layout", "Reader", "Writer"]  # for plug-ins, and provisional
