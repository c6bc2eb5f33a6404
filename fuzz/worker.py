"""One libFuzzer process: `python -m fuzz.worker FOLDER WORK FLAG...`. It saves each finding and goes on."""

import os
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import atheris

from fuzz.mutations import mutate
from profetl.startup import keep_lean

INPUT_CPU_SECONDS = 10
WHOLE_SHARE = 0.2  # of the CPU time, for whole conversions
MEMORY_BYTES = 2 << 30


class Hang(BaseException):
    """No `except Exception` swallows it."""


class Budget:
    """A whole conversion costs dozens of parses. It gets a share of the time, and new coverage goes first."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._converted, self._waiting = folder, set(), []
        self._began = self._noted = self._listed = time.process_time()
        self._parses, self._wholes, self._whole_seconds = 0, 0, 0.0

    def allows_whole(self) -> bool:
        self._parses += 1
        now = time.process_time()
        if now - self._noted > 0.25:  # libFuzzer ends the process with no last call
            (self._folder / "counts").write_text(f"{self._parses} {self._wholes} {now - self._began}")
            self._noted = now
            # Under atheris, memory grows by about an input for each execution, and would end as a false finding.
            if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 > MEMORY_BYTES // 2:
                os._exit(0)
        return self._whole_seconds < WHOLE_SHARE * (now - self._began)

    @contextmanager
    def whole(self) -> Iterator[None]:
        began = time.process_time()
        yield
        self._wholes += 1
        self._whole_seconds += time.process_time() - began

    def next_unconverted(self) -> bytes | None:
        """An input of the corpus, where libFuzzer keeps those that reached new code. Earlier findings come first."""
        if (not self._waiting and time.process_time() - self._listed > 0.25) or not self._converted:
            fresh = {path.name for path in (self._folder / "corpus").iterdir()} - self._converted
            self._waiting = sorted(fresh, key=lambda name: ("." in name, len(name) == 40))
            self._converted |= fresh
            self._listed = time.process_time()
        with suppress(IndexError, FileNotFoundError):  # libFuzzer replaces an input by a shorter one
            return (self._folder / "corpus" / self._waiting.pop()).read_bytes()
        return None


def main(folder: Path, work: Path, flags: list[str]) -> None:
    keep_lean()
    with atheris.instrument_imports(include=["profetl"], enable_loader_override=False):  # readers load when first used
        import pyarrow

        from fuzz.harness import execute, joined, parse, split
        from fuzz.parsers import parsers_of
        from profetl import resources
        from profetl.dataset import parts

        resources.bind_thread(resources.Resources(threads=1))
        pyarrow.enable_signal_handlers(False)  # or each CSV read starts a thread to wait for Ctrl-C
        parts.write_file = _discard  # Arrow's encoder would take a third of the time
        scenes, tempfile.tempdir = work / "scenes", str(work)
        names = (folder / "files.txt").read_text().splitlines()
        originals = {name: (scenes / name).read_bytes() for name in names}

        def mutator(data: bytes, max_size: int, seed: int) -> bytes:
            chance = Random(seed)
            name, content = split(data)
            # All files of an unchanged scene reach the same code, so libFuzzer keeps only one of them.
            if name not in originals or chance.random() < 0.5:
                content = originals[name := chance.choice(names)]
            content = atheris.Mutate(content, len(content) + 512) if chance.random() < 0.25 else mutate(content, chance)
            return joined(name, content)[:max_size]

        def attempt(data: bytes, is_whole: bool) -> None:
            name, content = split(data)
            if name not in originals:
                return
            signal.setitimer(signal.ITIMER_PROF, INPUT_CPU_SECONDS)
            try:
                execute(scenes, name, content) if is_whole else parse(scenes / name, content, parsers[name])
            except (Exception, Hang) as error:
                _save(folder / "findings", data, error)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)

        def test_one(data: bytes) -> None:
            attempt(data, is_whole=False)
            if budget.allows_whole():
                with budget.whole():
                    attempt(budget.next_unconverted() or data, is_whole=True)

        parsers = parsers_of(scenes, names, work / "scratch")
        for name in {name.partition("/")[0]: name for name in names}.values():
            execute(scenes, name, originals[name])
        budget = Budget(folder)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        signal.signal(signal.SIGPROF, _hang)
        atheris.Setup([sys.argv[0], *flags], test_one, custom_mutator=mutator)
        atheris.Fuzz()


def _discard(path, listed_as, table, cards, *_):
    path.touch()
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
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
