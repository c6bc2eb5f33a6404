"""Operator profiles in MindStudio Insight's real server."""

import os
from contextlib import contextmanager
from functools import partial

import pytest

from fixtures.generator import operator as made
from tests.support.converting import convert
from tests.support.insight_probe import PROJECT, private_copy, serve, walk

pytestmark = pytest.mark.vendor


@contextmanager
def imported(source, tmp_path):
    """The server, its answer to the import, and the card's own arguments."""
    if not (server := os.environ.get("INSIGHT_SERVER")):
        pytest.skip("set INSIGHT_SERVER to MindStudio Insight's profiler_server")
    convert(source, tmp_path / "out", to=("parquet", "insight"))
    (path,) = private_copy(tmp_path / "out/insight", tmp_path / "private").rglob("visualize_data.bin")
    with serve(server, tmp_path / "state", 120) as client:
        assert not client.ask("global", "files/checkProjectValid", projectName=PROJECT, dataPath=[str(path)])["result"]
        found = client.ask("timeline", "import/action", projectName=PROJECT, path=[str(path)], projectAction=1)
        assert found["isBinary"]
        while not client.seen("parse/success"):
            client.receive()
        yield client, found
        assert not client.errors


def test_a_simulation_has_its_lanes_flows_and_source(tmp_path):
    with imported(made.write_simulation(tmp_path / "in"), tmp_path) as (client, found):
        (card,), (parsed,) = found["result"], client.seen("parse/success")
        timeline = partial(client.ask, "timeline")
        whole = {"rankId": card["rankId"], "startTime": 0, "endTime": 1000}
        lanes = {}
        for name, kind, meta in walk(parsed["unit"]["children"]):
            if kind == "thread":
                lane = {"pid": meta["processId"], "tid": meta["threadId"], "metaType": meta["metaType"]}
                slices = timeline("unit/threads", card["dbPath"], metadataList=[lane], **whole)["data"]
                lanes[name] = sum(row["occurrences"] for row in slices)
        first, second = made.CORES
        expected = {f"{first} / MTE2": 12, f"{first} / VECTOR": 8, f"{first} / USERMARK": 1}
        assert lanes == expected | {f"{second} / MTE2": 6, f"{second} / VECTOR": 4}
        arrows = timeline("flow/categoryEvents", card["dbPath"], category="MTE2ToVECTOR", isSimulation=True, **whole)
        assert len(arrows["flowDetailList"]) == 6
        assert (found["coreList"], found["sourceList"]) == (list(made.CORES), [made.PATH])
        lines = client.ask("source", "source/api/line", coreName=first, sourceName=made.PATH)["lines"]
        assert [(line["Line"], line["Cycle"]) for line in lines] == [(2, 640), (3, 800)]


def test_a_boards_csvs_fill_the_details_page(captures, tmp_path):
    with imported(captures / "operator/opprof-2024", tmp_path) as (client, _):
        ask = partial(client.ask, "source")
        info = ask("source/details/baseInfo", isCompared=False)["compare"]
        assert (info["name"], info["duration"], info["blockDim"]) == ("matmul_custom_m128_n256_k128", "22.000", "20")
        assert info["blockDetail"]["row"][0]["value"] == ["0", "cube0", "20.782778"]
        assert len(ask("source/details/computeworkload", isCompared=False)["blockIdList"]) == 20
        (tables,) = ask("source/details/memoryTable", blockId="1", isCompared=False)["memoryTable"]
        cells = {row["compare"]["name"]: row["compare"]["value"] for row in tables["tableDetail"][0]["row"]}
        assert cells["aic_mte2_time(us)"] == ["16.889999"]


def test_instruction_totals_alone_fill_the_source_page(captures, tmp_path):
    with imported(captures / "operator/simulator", tmp_path) as (client, found):
        assert found["coreList"] == ["core0.veccore0"]
        answer = client.ask("source", "source/api/instructions", coreName="core0.veccore0")
        assert str(answer).count("0x10d1") == 23
