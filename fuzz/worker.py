"""One libFuzzer process: `python -m fuzz.worker FOLDER FLAG...`. It saves each finding and goes on."""

import os
import re
import resource
import signal
import sys
import traceback
from pathlib import Path
from random import Random

import atheris

from fuzz.mutations import mutate
from profetl.startup import keep_lean

INPUT_CPU_SECONDS = 10
MEMORY_BYTES = 2 << 30


class Hang(BaseException):
    """No `except Exception` swallows it."""


def main(folder: Path, flags: list[str]) -> None:
    keep_lean()
    with atheris.instrument_imports(include=["profetl"], enable_loader_override=False):  # readers load when first used
        from fuzz.harness import execute, joined, split
        from profetl import resources
        from profetl.dataset import parts

        resources.bind_thread(resources.Resources(threads=1))
        parts.write_file = _discard  # Arrow's encoder would take a third of the time
        names = (folder / "files.txt").read_text().splitlines()
        originals = {name: (folder / "scenes" / name).read_bytes() for name in names}

        def mutator(data: bytes, max_size: int, seed: int) -> bytes:
            chance = Random(seed)
            name, content = split(data)
            # All files of an unchanged scene reach the same code, so libFuzzer keeps only one of them.
            if name not in originals or chance.random() < 0.5:
                content = originals[name := chance.choice(names)]
            content = atheris.Mutate(content, len(content) + 512) if chance.random() < 0.25 else mutate(content, chance)
            return joined(name, content)[:max_size]

        def test_one(data: bytes) -> None:
            name, content = split(data)
            if name not in originals:
                return
            signal.setitimer(signal.ITIMER_PROF, INPUT_CPU_SECONDS)
            try:
                execute(folder / "scenes", name, content)
            except (Exception, Hang) as error:
                _save(folder / "findings", data, error)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)

        for name in {name.partition("/")[0]: name for name in names}.values():
            execute(folder / "scenes", name, originals[name])
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        signal.signal(signal.SIGPROF, _hang)
        atheris.Setup([sys.argv[0], *flags], test_one, custom_mutator=mutator)
        atheris.Fuzz()


def _discard(path, listed_as, table, cards, *_):
    return [len(batch) for _, batches in cards for batch in batches]


def _hang(*_: object) -> None:
    raise Hang(f"one input took more than {INPUT_CPU_SECONDS} CPU seconds")


def _save(folder: Path, data: bytes, error: BaseException) -> None:
    """Findings are the same if one type of error left the same two lines of ours. The shortest input is kept."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if re.search(r"/profetl/(?!columns/arrays|intake/(cards|spool))", frame.filename)]
    places = [f"{Path(frame.filename).stem}.{frame.lineno}" for frame in (ours or frames)[-2:]]
    path = folder / "-".join([type(error).__name__, *places])
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        Path(f"{path}.txt").write_text("".join(traceback.format_exception(error)), errors="backslashreplace")


def _refuse_network(event: str, _: object) -> None:
    if event.startswith("socket."):
        raise RuntimeError("a parser tried to use the network")


if __name__ == "__main__":
    os.environ.clear()  # a pipeline file can quote any variable
    sys.addaudithook(_refuse_network)
    main(Path(sys.argv[1]), sys.argv[2:])
