"""Start-up savings for the processes that profetl owns: its command line and its workers, never a user's program."""

import os
import sys


class _NoPandas:
    """Arrow and DuckDB import pandas wherever it is installed, only to see that a list is no Series."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("profetl does not use pandas", name=name)


def keep_lean() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread per core, for nothing
    sys.meta_path.insert(0, _NoPandas)


def allow_pandas() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _NoPandas]
