"""Runs tasks on Apache Beam, as one linear pipeline per stage: the one shape that every runner handles alike.

Beam returns no values, so each result travels through a file under the output's URL.
"""

import hmac
import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from profetl import resources
from profetl.errors import ProfetlError, UsageError
from profetl.runners import Died, Result
from profetl.storage.failures import redacted
from profetl.storage.location import Location, at_once

_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_SIGNATURE_BYTES = 32


class BeamRunner:
    def __init__(self, runner: str, options: Mapping[str, Any], exchange: Location) -> None:
        self._runner = _DASK if runner == "DaskRunner" else runner
        # Left alone, Dask puts up to 128 tasks on one worker.
        self._options = ({"dask_partition_size": 1} if self._runner == _DASK else {}) | dict(options)
        self._exchange = exchange
        self._resources = resources.current()
        self._key = os.urandom(32)  # signs the results, so that nothing else in the bucket is ever unpickled
        try:
            from apache_beam.runners import create_runner

            create_runner(self._runner)
        except ImportError:
            extra = "dask" if self._runner == _DASK else "beam"
            raise UsageError(f"the runner {runner} is not installed. Run: pip install 'profetl[{extra}]'") from None
        except ValueError as error:
            raise UsageError(f"runner {runner}: {error}") from None

    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        folder = self._exchange / uuid.uuid4().hex
        batches = [list(range(len(tasks)))] if tasks else []
        while batches:
            batch = batches.pop()
            packed = [pickle.dumps((tasks[n], self._resources, folder / str(n), self._key)) for n in batch]
            failure = self._run_pipeline(packed)
            present = set(folder.children())
            finished = [n for n in batch if str(n) in present]
            yield from zip(finished, at_once(lambda n: self._result(folder / str(n)), finished), strict=True)
            if not present:
                raise ProfetlError(
                    f"the Beam pipeline ran no task: {failure}. Check the runner's options, and that its workers"
                    " have this version of profetl and can reach the output."
                )
            # One dying task fails a whole pipeline, so halve the rest until it stands alone.
            rest = [n for n in batch if str(n) not in present]
            if len(batch) == 1 and rest:
                yield rest[0], Died(f"its Beam worker ended ({failure})")
            else:
                middle = len(rest) // 2
                batches += [half for half in (rest[:middle], rest[middle:]) if half]

    def close(self) -> None:
        pass

    def _run_pipeline(self, packed_tasks: list[bytes]) -> str:
        """Returns why it failed, if it did."""
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        options = PipelineOptions.from_dictionary(self._options)
        try:
            with beam.Pipeline(self._runner, options) as pipeline:
                _ = pipeline | beam.Create(packed_tasks) | beam.Map(_call)
        except Exception as error:
            return redacted(f"{type(error).__name__}: {error}", self._options).strip().splitlines()[-1]
        return "its results did not arrive"

    def _result(self, file: Location) -> Any:
        data = file.read()
        signature, payload = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, hmac.digest(self._key, payload, "sha256")):
            raise ProfetlError(f"{file}: no worker of this run wrote this. Check what else writes to the output.")
        result = pickle.loads(payload)
        if isinstance(result, Exception):
            raise result
        return result


def _call(packed_task: bytes) -> None:
    task, given, file, key = pickle.loads(packed_task)
    try:
        with resources.using(replace(given, threads=resources.DEFAULT.threads)):  # this machine's, not the launcher's
            result = task()
    except (ProfetlError, OSError) as error:
        result = error
    payload = pickle.dumps(result)
    file.write(hmac.digest(key, payload, "sha256") + payload)
