import pytest

import profetl
from tests.support.converting import ROOT, convert
from tests.support.datasets import dataset


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """The folder of the demo cluster's dataset: ranks 0 to 3, steps 10 and 11, and rank 2 is slow."""
    return convert(ROOT / "fixtures/cluster", tmp_path_factory.mktemp("demo")).location.local


@pytest.fixture
def made(tmp_path_factory):
    """`made(cards, kernels=[...])` is the `Dataset` of those rows."""

    def make(cards=({},), **tables):
        return profetl.open(dataset(tmp_path_factory.mktemp("made"), cards, **tables).location.url)

    return make
