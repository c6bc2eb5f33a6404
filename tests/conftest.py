import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

import profetl
from profetl import resources
from profetl.pipeline.reading import ReadTask
from profetl.storage import archives
from tests.support.captures import folder_of, real_captures
from tests.support.converting import DEMO, ROOT, contents, convert
from tests.support.datasets import dataset
from tests.support.servers import s3_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A bug must fail its test, not become a failed card.
os.environ["PROFETL_DEBUG"] = "1"
# Printed text must not wrap by the width of whatever terminal runs the tests.
os.environ["COLUMNS"] = "120"


@pytest.fixture(scope="session")
def captures():
    """The folder of real captures."""
    return real_captures()


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """`converted("synthetic/pytorch", "db")` is that capture's `Store`, made once. Do not change it."""

    @cache
    def store(capture, form, align):
        return convert(folder_of(capture), tmp_path_factory.mktemp("converted"), form=form, align=align)

    return lambda capture, form="auto", align="none": store(capture, form, align)


@pytest.fixture
def copy_of(tmp_path):
    """`copy_of("raw/910b-qwen")` is a writable copy of that capture, without files that match any further pattern."""

    def copy(capture, *without):
        target = tmp_path / "copies" / capture
        shutil.copytree(folder_of(capture), target, ignore=shutil.ignore_patterns(*without))
        for path in (target, *target.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        return target

    return copy


@pytest.fixture(scope="session")
def demo_rows(tmp_path_factory):
    """The `contents` of the demo cluster after an undisturbed local run."""
    return contents(convert(DEMO, tmp_path_factory.mktemp("demo")))


@pytest.fixture
def set_sizes():
    """`set_sizes(batch_rows=7)` changes fields of `Resources` for the rest of the test, in its workers too."""
    with ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(resources.using(replace(resources.current(), **sizes)))


@pytest.fixture
def reads(monkeypatch):
    """The names of the processes that get parsed in this process, in order."""
    names, read = [], ReadTask.__call__
    monkeypatch.setattr(ReadTask, "__call__", lambda task: names.append(task.process.name) or read(task))
    return names


@pytest.fixture
def unpacked(monkeypatch):
    """The path of each archive that gets unpacked."""
    paths, unpack = [], archives.unpack
    monkeypatch.setattr(archives, "unpack", lambda *given: paths.append(given[0]) or unpack(*given))
    return paths


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of the demo cluster's dataset: ranks 0 to 3, steps 10 and 11, and rank 2 is slow."""
    return convert(DEMO, tmp_path_factory.mktemp("demo")).location.local


@pytest.fixture
def made(tmp_path_factory):
    """`made(cards, kernels=[...])` is the `Dataset` of those rows."""

    def make(cards=({},), **tables):
        return profetl.open(dataset(tmp_path_factory.mktemp("made"), cards, **tables).location.url)

    return make


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs another program is `extended`, so `make test` leaves it out."""
    for item in items:
        is_integration = item.path.is_relative_to(ROOT / "tests" / "integration")
        if is_integration or "s3" in item.fixturenames or item.get_closest_marker("vendor"):
            item.add_marker("extended")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, unless the test needs a vendor program built from source."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("vendor"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
