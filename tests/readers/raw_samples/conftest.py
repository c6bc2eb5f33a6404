from functools import cache
from typing import NamedTuple

import pytest

from fixtures.generator.raw.sampled import core_sampled, sampled
from tests.support import vendor
from tests.support.converting import convert

TEXT = ("msprof.json", "operator_memory.csv", "memory_record.csv", "static_op_mem.csv")
PARSED = ("memory.db", "cpu_usage.db")  # the vendor exports only averages of these


class Case(NamedTuple):
    prof: object
    store: object  # what profetl makes of the raw data
    export: object  # what the vendor makes of it


def sampled_export(chip, version, folder):
    """The capture of every sampled kind, its directory, and the vendor's export of it."""
    prof = sampled(chip, version)
    root = prof.write(folder)
    tables = {0: ("llc.db:LLCBandwidth", "netdev_stats.db"), 5: ("msprof.db",), 15: ("msprof.db",)}.get(
        chip, ("msprof.db:NETDEV_STATS,STRING_IDS",)
    )
    keep = (*TEXT, *PARSED, *tables)
    keep += ("npu_module_mem.csv",) * (chip != 0) + ("peripheral.db:DvppOriginalData",) * (chip != 4)
    if version != "1.0":
        keep = ("msprof.json",)
    return prof, root, vendor.export(f"sampled-chip{chip}-format{version[0]}", root, *keep)


@pytest.fixture(scope="session")
def sampled_case(tmp_path_factory):
    @cache
    def case(chip, version="1.0"):
        folder = tmp_path_factory.mktemp("sampled")
        prof, root, export = sampled_export(chip, version, folder)
        return Case(prof, convert(root, folder / "out"), export)

    return case


@pytest.fixture(scope="session")
def core_case(tmp_path_factory):
    @cache
    def case(chip, is_old=False):
        folder, prof = tmp_path_factory.mktemp("cores"), core_sampled(chip, is_old)
        root = prof.write(folder)
        keep = ("aicpu.csv", "aicpu_mi.csv", "dp.csv")
        if not is_old:
            keep += ("ai_*core_utilization.csv", "msprof.db:SAMPLE_PMU_TIMELINE,STRING_IDS" if chip else "msprof.json")
        export = vendor.export(f"core-samples-chip{chip}{'-old' * is_old}", root, *keep)
        return Case(prof, convert(root, folder / "out"), export)

    return case
