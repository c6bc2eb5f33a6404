"""Convert Huawei Ascend profiler data into Parquet, SQLite and traces, with no CANN."""

from importlib import import_module

__version__ = "0.2.0"
__all__ = ["Dataset", "ProfetlError", "UsageError", "compare", "convert", "export", "inspect", "open", "run", "verify"]
__all__ += ["Code", "InputError", "Layout", "Reader", "Writer"]  # for plug-ins, and provisional

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profetl.api import (
        Code,
        Dataset,
        InputError,
        Layout,
        ProfetlError,
        Reader,
        UsageError,
        Writer,
        compare,
        convert,
        export,
        inspect,
        open,
        run,
        verify,
    )


def __getattr__(name: str) -> object:
    """The API loads on first use, so that `profetl --help` does not wait for NumPy and Arrow."""
    if name in __all__:
        return getattr(import_module("profetl.api"), name)
    raise AttributeError(f"module 'profetl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
