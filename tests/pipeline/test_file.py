import json

import jsonschema
import pytest
import yaml

from profetl import UsageError
from profetl.pipeline.config import load
from profetl.pipeline.job import BeamSettings, WatchSettings
from profetl.storage.location import Location
from tests.support.converting import ROOT

WHOLE = """\
inputs:
  - s3://profiles/job-42/
  - {path: ./性能/PROF_1, rank: 24, name: 007, label: prefill, capture: 2026-07-16}
  - path: ${BUCKET}/more
    storage_options: {endpoint_url: "http://127.0.0.1:9"}
output: ../out
to: [parquet, insight]
from: db
align:
  method: start
  offsets_ns:
    24: 58_459_800
    1:30: -5
step_marker: ^decode
runner: {beam: {runner: DaskRunner, options: {dask_client_address: "tcp://127.0.0.1:9"}}}
workers: ${WORKERS:-3}
scratch: tmp
strict: true
watch: {poll_s: 0.5}
"""


def loaded(folder, text, encoding="utf-8"):
    (folder / "job.yaml").write_bytes(text.encode(encoding))
    return load(Location.of(folder / "job.yaml"))


def test_every_key(tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "s3://other")
    job = loaded(tmp_path, WHOLE)
    assert [source.location.url for source in job.inputs] == [
        "s3://profiles/job-42",
        f"{tmp_path}/性能/PROF_1",
        "s3://other/more",
    ]
    assert (job.inputs[1].name, job.inputs[1].given) == (
        "007",
        {"rank": 24, "label": "prefill", "capture": "2026-07-16"},
    )
    assert job.inputs[2].location.options == {"endpoint_url": "http://127.0.0.1:9"}
    assert job.output.local == tmp_path.parent / "out"
    assert (job.to, job.form, job.align, job.step_marker) == (("parquet", "insight"), "db", "start", "^decode")
    assert job.offsets_ns == {"24": 58_459_800, "1:30": -5}
    assert job.beam == BeamSettings("DaskRunner", {"dask_client_address": "tcp://127.0.0.1:9"})
    assert (job.workers, job.scratch, job.strict, job.watch) == (3, f"{tmp_path}/tmp", True, WatchSettings(0.5, 300))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_as_windows_saves_it(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "s3://other")
    windows = WHOLE.replace("\n", "\r\n").replace("./性能/PROF_1", ".\\性能\\PROF_1")
    assert loaded(tmp_path, windows, encoding) == loaded(tmp_path, WHOLE)


def test_a_path_that_cannot_exist_is_left_for_discovery_to_name(tmp_path):
    job = loaded(tmp_path, f"inputs: ['~no-such-user/a', '{'a' * 300}\\b']\noutput: out")
    assert [source.location.url.split("/")[-2] for source in job.inputs] == ["~no-such-user", "a" * 300]
    assert not any(source.location.exists() for source in job.inputs)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs: [a]\nouptut: b", "unknown key 'ouptut'. Did you mean 'output'"),
        ("inputs: [{path: a, rnak: 1}]\noutput: b", r"unknown key 'rnak' in inputs\[0\]. Did you mean 'rank'"),
        ("inputs: [a]\noutput: b\nalign: {offset_ns: {}}", "in align. Did you mean 'offsets_ns'"),
        ("inputs: [a]\noutput: b\nrunner: {beam: {option: {}}}", "Did you mean 'options'"),
        ("output: b", "the key 'inputs' is missing"),
        ("inputs: [a]", "the key 'output' is missing"),
        ("inputs: [a]\noutput: b\nfrom: csv", "from csv: expected one of auto, db, text, raw"),
        ("inputs: [a]\noutput: b\nto: [perfeto]", "perfeto: expected one of"),
        ("inputs: [a]\noutput: b\nalign: {offsets_ns: {1: 1.5}}", "offsets_ns.*expected int"),
        ("inputs: [a]\noutput: b\nworkers: 0", "workers: expected int >= 1"),
        ("inputs: [a]\noutput: b\noutput: c", "'output' appears twice"),
        ("inputs: ['${NOT_SET_ANYWHERE}']\noutput: b", "NOT_SET_ANYWHERE is not set"),
        ('inputs: ["C:\\Users\\me"]\noutput: b', "line 1: this is not valid YAML.*Windows paths"),
        ("inputs:\n\t- a", "line 2: this is not valid YAML.*Indent with spaces"),
        ("inputs: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("inputs: !!bool x", "a value does not fit its tag"),
        ("inputs: !!int []", "line 1: this is not valid YAML"),
        (r'inputs: "a\0"', "line 1: .*stands for no character"),
        (r'"\ud800": a', "line 1: .*stands for no character"),
        (r'inputs: "\UFFFFFFFF"', "not valid YAML"),
        ("inputs: [a]\noutput: b\nstep_marker: a{99999999999999}", "no regular expression"),
        ("inputs: [a]\noutput: b\nstep_marker: (?a)(?u)x", "no regular expression"),
        pytest.param("inputs: [a]\noutput: b\nstep_marker: " + "(" * 2000, "no regular expression", id="groups"),
        ("", "expected keys such as"),
        ("inputs: &a [*a]", "with its aliases"),
        pytest.param(LAUGHS, "with its aliases", id="aliases"),
        pytest.param("[" * 5000, "nested too deeply", id="nesting"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(UsageError, match=f"job.yaml: .*{message}"):
        loaded(tmp_path, text)


@pytest.mark.parametrize("example", sorted((ROOT / "pipelines").iterdir()), ids=lambda path: path.name)
def test_the_examples_load_and_fit_the_json_schema(example, monkeypatch):
    for name in ("PROFILES", "DATASET", "DATASETS", "S3_ENDPOINT", "DASK_SCHEDULER"):
        monkeypatch.setenv(name, f"memory://{name}")
    assert load(Location.of(example)).inputs
    published = json.loads((ROOT / "schemas/pipeline.schema.json").read_text())
    content = yaml.safe_load(example.read_text().replace("${POLL_S:-10}", "10"))
    jsonschema.validate(content, published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(content | {"ouptut": "x"}, published)
