"""Runs tasks on Apache Beam, as one linear pipeline per stage: the one shape that every runner handles alike.

The pipeline's elements are only numbers. The tasks travel in one file under the output's URL, which holds what they
share once, and each result comes back in a file beside it. A runner may call a task twice, even at once.
"""

import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from profetl import resources
from profetl.errors import ProfetlError, UsageError
from profetl.resources import Resources
from profetl.runners import Died, Result, parcel
from profetl.storage.failures import redacted
from profetl.storage.location import Location, at_once

_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"


@dataclass(frozen=True)
class _Stage:
    """All that the job graph holds, besides the tasks' numbers."""

    tasks: Location
    key: bytes = field(repr=False)
    secrets: list[Any] = field(repr=False, hash=False)
    resources: Resources = field(hash=False)
    scratch: str | None


class BeamRunner:
    def __init__(self, runner: str, options: Mapping[str, Any], exchange: Location, scratch: str | None = None) -> None:
        self._runner = _DASK if runner == "DaskRunner" else runner
        # Left alone, Dask puts up to 128 tasks on one worker.
        self._options = ({"dask_partition_size": 1} if self._runner == _DASK else {}) | dict(options)
        self._exchange = exchange
        self._resources = resources.current()
        self._scratch = scratch
        try:
            from apache_beam.runners import create_runner

            create_runner(self._runner)
        except ImportError:
            extra = "dask" if self._runner == _DASK else "beam"
            raise UsageError(f"the runner {runner} is not installed. Run: pip install 'profetl[{extra}]'") from None
        except ValueError as error:
            raise UsageError(f"runner {runner}: {error}") from None

    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        if not tasks:
            return
        payload, secrets = parcel.pack(list(tasks))
        stage = _Stage(self._exchange / uuid.uuid4().hex, os.urandom(32), secrets, self._resources, self._scratch)
        parcel.send(stage.tasks, payload, stage.key)
        batches = [list(range(len(tasks)))]
        while batches:
            batch, folder = batches.pop(), self._exchange / uuid.uuid4().hex
            failure = self._run_pipeline(batch, stage, folder)
            present = set(folder.children())
            if not any(f"{n}.started" in present for n in batch):
                raise ProfetlError(
                    f"the Beam pipeline ran no task: {failure}. Check the runner's options, and that its workers"
                    " have this version of profetl and can reach the output."
                )
            # If one call of a task succeeded, it does not matter that another failed.
            files = {
                n: folder / name for end in ("error", "result") for n in batch if (name := f"{n}.{end}") in present
            }
            yield from zip(files, at_once(lambda file: _result(file, stage), files.values()), strict=True)
            # One dying task fails a whole pipeline, so halve those that were running until it stands alone.
            suspects = [n for n in batch if n not in files and f"{n}.started" in present]
            if suspects and len(batch) == 1:
                yield suspects[0], Died(f"its Beam worker ended ({failure})")
                continue
            waiting = sorted({*batch} - {*files, *suspects})
            middle = len(suspects) // 2
            batches += filter(None, (waiting, suspects[:middle], suspects[middle:]))

    def close(self) -> None:
        pass

    def _run_pipeline(self, batch: list[int], stage: _Stage, folder: Location) -> str:
        """Returns why it failed, if it did."""
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        options = PipelineOptions.from_dictionary(self._options)
        try:
            with beam.Pipeline(self._runner, options) as pipeline:
                _ = pipeline | beam.Create(batch) | beam.Map(_call, pickle.dumps((stage, folder)))
        except Exception as error:
            return redacted(f"{type(error).__name__}: {error}", self._options).strip().splitlines()[-1]
        return "its results did not arrive"


def _result(file: Location, stage: _Stage) -> Any:
    result = pickle.loads(parcel.receive(file, stage.key))
    if isinstance(result, Exception):
        raise result
    return result


@lru_cache(maxsize=1)
def _tasks(stage: _Stage) -> list[Callable[[], Any]]:
    return list(parcel.unpack(parcel.receive(stage.tasks, stage.key), stage.secrets))


def _call(number: int, packed: bytes) -> None:
    stage, folder = pickle.loads(packed)
    task = _tasks(stage)[number]
    (folder / f"{number}.started").write(b"")
    try:
        if stage.scratch:
            Path(stage.scratch).mkdir(parents=True, exist_ok=True)
        with resources.using(replace(stage.resources, threads=resources.DEFAULT.threads)):  # not the launcher's
            end, result = "result", task()
    except (ProfetlError, OSError) as error:
        end, result = "error", error
    parcel.send(folder / f"{number}.{end}", pickle.dumps(result), stage.key)
