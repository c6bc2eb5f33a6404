"""profetl replaces and deletes only what it wrote, and the old outputs stay until the new ones are ready."""

import json
import os
import shutil
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import profetl as api
from fixtures.generator.cluster import write_cards
from profetl.dataset import manifest
from profetl.pipeline import destination, outputs
from profetl.storage import ranges
from profetl.storage.lease import Lease
from profetl.storage.location import Location
from tests.support.converting import DEMO, contents, convert, leftovers, tree


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    return write_cards(tmp_path_factory.mktemp("cards"), 2)


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    return Location.of(tmp_path / "out" if request.param == "disk" else f"memory://{uuid.uuid4().hex}/out")


@pytest.fixture(scope="module")
def halves(demo, tmp_path_factory):
    """The arguments that split a Perfetto trace of two ranks in two."""
    (path,) = api.export(demo, tmp_path_factory.mktemp("whole"), to="perfetto", ranks="0-1", workers=1)
    return {"ranks": "0-1", "max_size": Path(path).stat().st_size * 3 // 4, "workers": 1}


def names_in(folder):
    return Location.of(folder).children()


def held(folder):
    return {path: (folder / path).read() for path in folder.files()}


def test_a_users_files_stay_in_a_dataset_and_one_in_the_way_is_named(cards, place, caplog):
    convert(cards, place, ("insight",))
    mine = ["insight/notes.csv", "insight/rank1_ascend_pt/a.txt", "parquet/kernels/mine.parquet", "trace.json"]
    for path in mine:
        (place / path).write(b"mine")
    before = held(place)
    with pytest.raises(api.UsageError, match=r"trace\.json: this is in the way"):
        convert(cards, place, ("insight", "chrome"))
    assert held(place) == before
    convert(cards[0], place, ("insight",))
    assert [path for path in place.files() if "rank1" in path] == [mine[1]]
    assert "notes.csv: profetl did not write this" in caplog.text
    assert leftovers(convert(cards[0], place)) == mine
    assert {(place / path).read() for path in mine} == {b"mine"}


@pytest.mark.parametrize("obstacle", ["folder", "dangling link", "file for a folder"])
def test_what_is_no_plain_file_is_in_the_way_too(obstacle, demo, tmp_path):
    name = "insight" if obstacle == "file for a folder" else "trace.json"
    make = {"folder": os.mkdir, "dangling link": lambda path: path.symlink_to("nowhere")}
    make.get(obstacle, lambda path: path.write_text("mine"))(tmp_path / name)
    with pytest.raises(api.UsageError, match=f"{name}: this is in the way"):
        api.export(demo, tmp_path, to="chrome,insight", ranks="0", workers=1)
    assert names_in(tmp_path) == [name]


def test_outputs_with_no_list_of_their_files_are_replaced_as_the_first_release_left_them(cards, tmp_path):
    convert(cards, tmp_path, ("insight", "insight-db", "chrome"))
    listing = json.loads((tmp_path / "manifest.json").read_text())
    del listing["stamps"]
    (tmp_path / "manifest.json").write_text(json.dumps(listing))
    (tmp_path / "insight/rank1_ascend_pt/mine.csv").write_text("mine")
    store = convert(cards[0], tmp_path, ("insight",))
    assert [path for path in store.location.files() if "rank1" in path] == ["insight/rank1_ascend_pt/mine.csv"]
    assert not leftovers(store)


def test_exports_with_no_record_are_recognised(demo, halves, tmp_path):
    to = "sqlite,report,insight,insight-db,chrome,perfetto"
    api.export(demo, tmp_path, to=to.removesuffix(",chrome,perfetto"), ranks="0-1", workers=1)
    api.export(demo, tmp_path, to="chrome", ranks="0", workers=1)
    api.export(demo, tmp_path, to="perfetto", gzip=True, **halves)
    for record in tmp_path.glob(".profetl-*"):
        record.unlink()
    api.export(demo, tmp_path, to=to, ranks="0", workers=1)
    assert not [path for path in Location.of(tmp_path).files() if "rank1" in path or ".part" in path or "index" in path]


def test_a_second_export_leaves_none_of_the_firsts_parts_and_all_else(demo, halves, place):
    (place / "insight/notes/keep.txt").write(b"mine")
    (place / "trace.part999.pftrace").write(b"mine")
    assert len(api.export(demo, place.url, to="perfetto,insight", **halves)) == 4
    api.export(demo, place.url, to="chrome", ranks="0", workers=1)
    api.export(demo, place.url, to="perfetto,insight", ranks="0", workers=1)
    names = [name for name in place.children() if not name.startswith(".")]
    assert names == ["insight", "trace.json", "trace.part999.pftrace", "trace.pftrace"]
    assert (place / "insight").children()[-2:] == ["notes", "rank0_ascend_pt"]
    (place / "trace.json").write(b"mine now")
    with pytest.raises(api.UsageError, match=r"trace\.json: this is in the way"):
        api.export(demo, place.url, to="chrome", ranks="0", workers=1)


def test_an_export_spares_the_vendors_data_datasets_and_inputs(demo, tmp_path):
    shutil.copytree(DEMO / "rank3_ascend_pt", tmp_path / "vendor/insight/rank3_ascend_pt")
    inner = shutil.copytree(demo, tmp_path / "results/insight")
    api.export(demo, tmp_path / "in", to="chrome", ranks="0", workers=1)
    trace = shutil.copy(next(DEMO.rglob("trace_view.json")), tmp_path / "in/trace.json")
    convert(trace, own := tmp_path / "own")
    before = tree(tmp_path)
    for dataset, to, target, message in [
        (demo, "insight", "vendor", "is in the way"),
        (inner, "insight", "results", "this is a dataset"),
        (own, "chrome", "in", "is an input"),
        (own, "chrome", "in/trace.json", "is an input"),
        (demo, "chrome", "own/manifest.json", "part of the dataset"),
        (demo, "chrome", "own/parquet/kernels", "part of the dataset"),
    ]:
        with pytest.raises(api.UsageError, match=message):
            api.export(dataset, tmp_path / target, to=to, ranks=None if dataset == own else "3", workers=1)
    assert tree(tmp_path) == before


def test_the_report_of_a_diff_does_not_replace_a_datasets_own(cards, tmp_path):
    dataset = api.convert(cards[0], tmp_path, to="report", workers=1)
    with pytest.raises(api.UsageError, match="part of the dataset"):
        dataset.diff(dataset, report=tmp_path / "report.html")


def test_a_files_name_never_becomes_a_folder(demo, halves, tmp_path):
    (tmp_path / "t.json.gz").write_text("named by the user, so replaced")
    api.export(demo, tmp_path / "t.json.gz", to="chrome", ranks="0", workers=1)
    assert (tmp_path / "t.json.gz").read_bytes().startswith(b"\x1f\x8b")
    for options in ({"gzip": True}, {"to": "perfetto"} | halves, {"to": "perfetto"}, {"to": "insight"}):
        with pytest.raises(api.UsageError, match=r"t\.json: .*folder"):
            api.export(demo, tmp_path / "t.json", **{"to": "chrome", "ranks": "0", "workers": 1} | options)
    assert names_in(tmp_path) == ["t.json.gz"]


def test_a_killed_export_does_not_block_the_next_and_a_running_one_is_left_alone(demo, tmp_path, monkeypatch):
    def killed(staged, folder):
        del staged.files[manifest.NAME]
        outputs.put_in_place(staged, folder)
        raise KeyboardInterrupt

    target, scratch = tmp_path / "sub", tmp_path / "scratch"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(destination, "put_in_place", killed)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # a killed process tidies nothing
        api.export(demo, target, to="parquet", ranks="0", scratch=scratch, workers=1)
    assert names_in(scratch)
    with Lease(Location.of(target / ".profetl-0123abcd")):
        api.export(demo, target, to="parquet", ranks="1", scratch=scratch, workers=1)
        assert names_in(target) == [".profetl-0123abcd", "manifest.json", "parquet"]
    assert not names_in(scratch)
    assert len(list(target.glob("parquet/kernels/*"))) == 1


def test_a_failed_writer_leaves_the_old_dataset_and_outputs_and_costs_no_parsing(cards, place, monkeypatch, reads):
    convert(cards[0], place, ("chrome",))
    before = held(place)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outputs, "_run_task", lambda *_: 1 / 0)
        convert(cards, place, ("chrome",))
    assert {path: data for path, data in held(place).items() if not path.startswith(".work")} == before
    assert len(convert(cards, place, ("chrome",)).cards) == len(reads) == 2


def test_an_output_is_never_absent_during_a_run(cards, tmp_path, monkeypatch):
    convert(cards[0], tmp_path, ("sqlite",))
    seen = []
    for name in ("write", "receive", "unlink", "remove"):

        def watched(*given, change=getattr(Location, name)):  # noqa: B008
            change(*given)
            seen.append((tmp_path / "profile.sqlite").exists())

        monkeypatch.setattr(Location, name, watched)
    convert(cards, tmp_path, ("sqlite",))
    assert set(seen) == {True}


@pytest.mark.parametrize("pattern", ["parquet/kernels/*", "parquet/cards/*", "trace.json", "insight/rank0*/*/kernel*"])
def test_a_file_that_was_damaged_in_place_is_rebuilt(pattern, cards, tmp_path):
    before = contents(convert(cards, tmp_path, ("chrome", "insight")))
    whole = (file := next(tmp_path.glob(pattern))).read_bytes()
    at = 40
    if file.suffix == ".parquet":  # the last byte of the first column's values
        at = 3 + pq.read_metadata(file).row_group(0).column(0).total_compressed_size
    file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    assert contents(convert(cards, tmp_path, ("chrome", "insight"))) == before
    assert next(tmp_path.glob(pattern)).read_bytes() == whole


def test_a_copied_dataset_is_checked_but_not_parsed_again(cards, tmp_path, reads):
    convert(cards, tmp_path / "a")
    convert(cards, shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy))
    assert len(reads) == 2


def test_an_export_that_a_new_publish_overtakes_is_wholly_new(cards, tmp_path, monkeypatch):
    convert(cards[0], out := tmp_path / "out")
    run, overtaken = outputs._run_task, []

    def overtake_after_the_first(*given):
        findings = run(*given)
        if not overtaken:
            overtaken.append(convert(cards[1], out))
        return findings

    monkeypatch.setattr(outputs, "_run_task", overtake_after_the_first)
    api.export(out, tmp_path / "met", to="insight,chrome", workers=1)
    api.export(out, tmp_path / "after", to="insight,chrome", workers=1)
    assert held(Location.of(tmp_path / "met")) == held(Location.of(tmp_path / "after"))


def test_an_open_dataset_follows_a_new_publish(cards, place):
    dataset = api.convert(cards[0], place.url, to="parquet", workers=1)
    for listed, ask in [
        (cards, lambda: dataset.table("kernels")["rank"].unique()),
        (cards[:1], lambda: dataset.sql("SELECT DISTINCT rank FROM kernels JOIN cards USING (rank)")),
        (cards, lambda: dataset.table("cards")),
    ]:
        convert(listed, place)
        ranges._block.cache_clear()  # or the old answer might still be had
        assert len(ask()) == len(listed)
    convert(cards[0], place)
    ranges._block.cache_clear()
    assert dataset.summary() == api.open(place.url).summary()
