"""Converting, opening and exporting. Each function imports its stage when called, to keep the others quick."""

import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from profetl.api.dataset import Dataset
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.errors import UsageError
from profetl.inputs.discover import InputSpec
from profetl.pipeline.job import DEFAULT_OUTPUTS, Job, names
from profetl.storage.failures import explained
from profetl.storage.location import Location
from profetl.writers import Options

Where: TypeAlias = str | os.PathLike[str]


def convert(
    inputs: Where | Iterable[Where],
    output: Where,
    *,
    to: str | Iterable[str] = DEFAULT_OUTPUTS,
    form: str = "auto",
    align: str = "auto",
    offsets_ns: Mapping[Any, int] | None = None,
    step_marker: str | None = None,
    infer_steps: bool = False,
    comm_kernels: str | None = None,
    peak_tflops: float | None = None,
    memory_bandwidth: float | None = None,
    workers: int | None = None,
    scratch: Where | None = None,
    strict: bool = False,
    keep: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Convert profiler data into a dataset at `output`, as `profetl convert` does; `form` is its `--from`.

    Damaged cards do not raise, unless `strict` is set or no card is left: see `Dataset.is_complete`.
    With `keep`, the cards that `output` already holds stay when their inputs are gone.
    """
    job = Job(
        inputs=_input_specs(inputs, storage_options),
        output=_location(output, storage_options),
        to=names(to),
        form=form,
        align=align,
        offsets_ns={str(card): offset for card, offset in (offsets_ns or {}).items()},
        step_marker=step_marker,
        infer_steps=infer_steps,
        comm_kernels=comm_kernels,
        peak_tflops=peak_tflops,
        memory_bandwidth=memory_bandwidth,
        workers=workers,
        scratch=_text(scratch),
        strict=strict,
        keep=keep,
    )
    return _run(job)


def run(pipeline: Where, output: Where | None = None) -> Dataset:
    """Run the job in a pipeline file. `output` replaces the file's."""
    from profetl.pipeline.config import load

    return _run(load(_location(pipeline), None if output is None else _location(output)))


def open(dataset: Where, *, storage_options: Mapping[str, Any] | None = None) -> Dataset:
    """Open the dataset that `convert` or `run` wrote."""
    with explained():
        return Dataset(Store(_location(dataset, storage_options)))


def inspect(
    inputs: Where | Iterable[Where], *, storage_options: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """The cards in the inputs, with their forms and what each lacks. Reads no bulk data."""
    from profetl.pipeline import inspect as inspecting

    with explained():
        return inspecting.inspect(_input_specs(inputs, storage_options))


def verify(
    inputs: Where | Iterable[Where],
    *,
    workers: int | None = None,
    scratch: Where | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Compare the raw data with the vendor's export beside it. Each `result` is `same`, `differs` or `not compared`."""
    from profetl import verification

    if workers is not None and workers < 1:
        raise UsageError(f"--workers {workers}: expected 1 or more.")
    with explained():
        comparisons = verification.verify(_input_specs(inputs, storage_options), workers, _text(scratch))
    return [comparison.as_dict() for comparison in comparisons]


def export(
    dataset: Where,
    destination: Where,
    *,
    to: str | Iterable[str],
    capture: str | None = None,
    ranks: str | None = None,
    steps: str | None = None,
    time: str | None = None,
    layers: str | Iterable[str] = (),
    max_size: str | int | None = None,
    gzip: bool = False,
    link_collectives: bool = False,
    workers: int | None = None,
    scratch: Where | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Write outputs of a dataset, as `profetl export` does, and return their paths.

    The selection is written as on the command line: `ranks="0-7"`, `steps="3-4"`, `time="1.5s:2s"`.
    """
    from profetl.pipeline import export as exporting

    selection = Selection.parse(capture, *(None if part is None else str(part) for part in (ranks, steps, time)))
    options = Options(selection, names(layers), _bytes(max_size), gzip, link_collectives)
    with explained():
        store, target = Store(_location(dataset, storage_options)), _location(destination, storage_options)
        written = exporting.export(store, names(to), options, target, workers, _text(scratch))
    return list(map(str, written))


def _run(job: Job) -> Dataset:
    from profetl.pipeline import convert as converting

    with explained():
        return Dataset(converting.convert(job))


def _location(where: Where, options: Mapping[str, Any] | None = None) -> Location:
    if not os.fspath(where):
        raise UsageError("a path is empty. For the current folder, write `.`")
    return Location.of(where, dict(options or {}))


def _text(path: Where | None) -> str | None:
    return None if path is None else os.fspath(path)


def _input_specs(inputs: Where | Iterable[Where], options: Mapping[str, Any] | None) -> tuple[InputSpec, ...]:
    listed = [inputs] if isinstance(inputs, (str, os.PathLike)) else inputs
    return tuple(InputSpec(_location(where, options)) for where in listed)


def _bytes(size: str | int | None) -> int | None:
    if size is None:
        return None
    if match := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower()):
        power = " kmgt".index(match[2] or " ")
        if count := int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power):
            return count
    raise UsageError(f"--max-size {size}: expected a size such as 500MB or 2GiB.")
