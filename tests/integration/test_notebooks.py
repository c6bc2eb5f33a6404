"""What IPython shows for the API's results."""

import json
import pickle

import pyarrow as pa
import pytest
import yaml
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output

import profetl
from tests.support.datasets import T0

PLOTLY = "application/vnd.plotly.v1+json"
HOSTILE = "<img src=x onerror=alert(1)>$a$"


@pytest.fixture
def shown(monkeypatch, tmp_path):
    """`shown(value)` is its HTML, its charts and its plain text."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    InteractiveShell.instance()

    def show(value):
        with capture_output() as captured:
            display(value)
        kinds = ("text/html", PLOTLY, "text/plain")
        html, charts, text = ([it.data[kind] for it in captured.outputs if kind in it.data] for kind in kinds)
        return "".join(html), charts, "".join(text)

    yield show
    InteractiveShell.clear_instance()


@pytest.fixture
def sweep(made):
    def of(*durations):
        kernels = [
            {"card": card, "name": name, "op_type": name, "start_ns": T0 + at * 10**5, "dur_ns": ns * (at + 1)}
            for card, ns in enumerate(durations, 1)
            for at, name in enumerate((HOSTILE, "Add"))
        ]
        return made([{"capture": f"b{number}"} for number in range(len(durations))], kernels=kernels)

    return of


def test_a_dataset_and_its_summary_have_tables_and_charts(demo, shown):
    dataset = profetl.open(demo)
    html, charts, _ = shown(dataset)
    assert "rank3_ascend_pt</td>" in html and "kernels (136)" in html
    assert charts[0]["data"][0]["y"][0] == "MatMulV3"
    html, charts, _ = shown(dataset.summary())
    assert "1. Rank 2 computes" in html and "MatMulV3</td>" in html
    assert [trace["name"] for trace in charts[0]["data"]] == ["computing", "exposed communication", "free"]


def test_a_diff_and_a_comparison_have_tables_and_charts_and_names_stay_text(sweep, shown):
    rows = profetl.compare(sweep(1000, 2000, 4000))
    for result in (sweep(1000).diff(sweep(2000)), rows):
        html, charts, _ = shown(result)
        assert "Add</td>" in html and charts
        assert "&lt;img" in html and "<img" not in html + json.dumps(charts) and "$a$" not in html
    assert type(rows) is pa.Table
    html, charts, text = shown(rows.slice(1))
    assert not html and not charts and text.startswith("pyarrow.Table")


def test_a_diff_names_the_captures_that_it_could_not_pair(sweep, shown):
    html, _, _ = shown(sweep(1000, 2000).diff(sweep(1000, 3000, 4000)))
    assert "Only after, so not compared: b2." in html


def test_results_are_stored_as_plain_dicts(sweep):
    dataset = sweep(1000)
    for result in (dataset.summary(), dataset.diff(dataset)):
        plain = json.loads(json.dumps(result))
        assert isinstance(result, dict) and result == plain and repr(result) == repr(plain)
        assert type(pickle.loads(pickle.dumps(result))) is dict
        assert yaml.safe_load(yaml.safe_dump(result)) == yaml.safe_load(yaml.dump(result)) == plain
