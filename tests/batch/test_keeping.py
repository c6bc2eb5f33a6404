"""Unreachable is not removed, and with `keep` nothing is."""

import errno
import io
import json
import os
import shutil
import tarfile
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import profetl as api
from fixtures.generator.cluster import write_cards
from profetl import build, schema
from profetl.inputs.discover import InputSpec
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT, contents, convert, findings, leftovers, rows, tree


@pytest.fixture
def root(tmp_path):
    """Two ranks, in `node0` and `node1`."""
    write_cards(tmp_path / "in", 2, name="node{rank}/rank{rank}_ascend_pt", offset_ns=10**6)
    return tmp_path / "in"


@pytest.fixture
def refuse(monkeypatch):
    """`refuse(path)` makes a file or folder unreadable until `refuse(None)`. File modes would not stop root."""
    refused = [None]

    def guarded(call):
        def guard(path, *given, **named):
            if refused[0] and isinstance(path, (str, Path)) and Path(path) == refused[0]:
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return call(path, *given, **named)

        return guard

    for module, name in ((os, "scandir"), (os, "listdir"), (Path, "open")):
        monkeypatch.setattr(module, name, guarded(getattr(module, name)))
    return lambda path: refused.__setitem__(0, path)


def data(store):
    return {name: table for name, table in contents(store).items() if name != "diagnostics"}


def names(store):
    return sorted(card.name for card in store.manifest.cards)


@pytest.mark.parametrize("listing", ["in", "in/node0 in/node1", "in/node*", "in/*/rank*"])
@pytest.mark.parametrize("fault", ["dangling", "unreadable"])
def test_the_cards_of_an_unreachable_folder_stay(fault, listing, root, tmp_path, refuse):
    (root / "node1").rename(mount := tmp_path / "mount")
    (root / "node1").symlink_to(mount)
    inputs, out = [tmp_path / path for path in listing.split()], tmp_path / "out"
    before = contents(whole := convert(inputs, out))
    expected = data(whole)
    mount.rename(tmp_path / "away") if fault == "dangling" else refuse(root / "node1")
    store = convert(inputs, out)
    assert data(store) == expected
    assert findings(store, "error") == {"input.unreachable": 1}
    assert not api.open(out).is_complete
    with pytest.raises(api.ProfetlError, match="--strict is set"):
        convert(inputs, out, strict=True)
    (tmp_path / "away").rename(mount) if fault == "dangling" else refuse(None)
    assert contents(convert(inputs, out)) == before
    assert api.open(out).is_complete


@pytest.mark.parametrize("is_bucket", [False, True])
def test_a_listed_input_that_is_now_empty_is_unreachable_until_it_is_not_listed(is_bucket, root, tmp_path, caplog):
    top = Location.of(f"memory://{uuid.uuid4().hex}" if is_bucket else tmp_path / "copy")
    for path in Location.of(root).files():
        (top / path).write((root / path).read_bytes())
    inputs, out = [top / "node0", top / "node1"], tmp_path / "out"
    expected = data(convert(inputs, out))
    (top / "node1/rank1_ascend_pt").remove()
    assert convert(inputs, out).manifest.unreachable == ["rank1_ascend_pt"]
    (top / "node0").remove()
    assert data(store := convert(inputs, out)) == expected
    assert len(store.manifest.unreachable) == 2
    assert not convert(inputs, out, keep=True).manifest.unreachable
    with pytest.raises(api.UsageError, match="no such file"):
        convert([*inputs, top / "typo"], out)
    assert names(convert(root / "node0", out)) == ["rank0_ascend_pt"]
    assert [it.getMessage().split(": ")[-1] for it in caplog.records if "dropped" in it.getMessage()] == [
        "rank1_ascend_pt was dropped with its input"
    ]


def test_kept_cards_of_every_form_survive_an_upgrade_and_are_not_doubled(tmp_path, demo_rows, monkeypatch):
    root, out = shutil.copytree(DEMO, tmp_path / "in"), tmp_path / "out"
    expected = data(convert(root, out))
    for rank in (1, 2, 3):
        shutil.rmtree(root / f"rank{rank}_ascend_pt")
    monkeypatch.setattr(build, "source_digest", lambda: "another build")
    assert data(store := convert(root, out, keep=True)) == expected
    assert findings(store)["card.kept"] == 3
    unchanged = tree(out)
    convert(root, out, keep=True)
    assert tree(out) == unchanged
    assert data(convert(root, out, keep=True, align="start")) != expected
    shutil.copytree(DEMO, root, dirs_exist_ok=True)
    assert contents(convert(root, out, keep=True)) == demo_rows
    assert len(convert(root.rename(tmp_path / "moved"), out, keep=True).cards) == 4


def test_the_cards_of_a_released_dataset_are_kept_under_todays_columns(root, tmp_path, set_sizes):
    set_sizes(file_bytes=1)
    out = shutil.copytree(ROOT / "fixtures/released/format-1", tmp_path / "out")
    listing = json.loads((out / "manifest.json").read_text())
    # A table of one card, in a file that needs no shift, and that lacks a column.
    (file,) = listing["tables"]["kernels"]
    table = pq.read_table(out / file["path"]).drop_columns("op_type")
    pq.write_table(table := table.slice(0, file["segments"][0][3]), out / file["path"])
    file |= {"rows": len(table), "bytes": (out / file["path"]).stat().st_size, "segments": file["segments"][:1]}
    (out / "manifest.json").write_text(json.dumps(listing))
    query = "SELECT card, id, name, start_ns FROM {} WHERE card IN (FROM ids) ORDER BY ALL"
    ids = f"WITH ids AS (SELECT unnest({[card['card'] for card in listing['cards']]})) "
    before = [api.open(out).sql(ids + query.format(name)) for name in ("kernels", "tasks", "collectives")]
    store = convert(InputSpec(Location.of(root), given={"capture": "new"}), out, keep=True)
    assert len(store.cards) == 6
    assert [api.open(out).sql(ids + query.format(name)) for name in ("kernels", "tasks", "collectives")] == before
    for name in schema.TABLES:
        assert {tuple(pq.read_schema(it.url).names) for it in store.files(name)} == {(*schema.table(name).arrow.names,)}
    assert not leftovers(store)


def test_another_days_cards_of_the_same_names_are_added_and_given_captures_stay(tmp_path):
    for day in (1, 2):
        write_cards(tmp_path / f"day{day}", 2, layers=day)
        listed = InputSpec(Location.of(tmp_path / f"day{day}"), given={"capture": f"day{day}"})
        store = convert(listed, tmp_path / "out", keep=True)
        shutil.rmtree(tmp_path / f"day{day}")
    assert sorted(rows(store, "cards", "capture", "name")) == [
        *(("day1", f"rank{rank}_ascend_pt") for rank in (0, 1)),
        *(("day2", f"rank{rank}_ascend_pt~2") for rank in (0, 1)),
    ]


def test_a_card_that_expires_file_by_file_is_kept_whole(root, tmp_path):
    (pipeline := tmp_path / "job.yaml").write_text("{inputs: [in], output: out, to: [parquet], keep: true, workers: 1}")
    expected = data(convert(root, tmp_path / "out"))
    for file in sorted(path for path in (root / "node1").rglob("*") if path.is_file()):
        file.unlink()
        assert api.run(pipeline).is_complete
        assert data(convert(root, tmp_path / "out", keep=True)) == expected


def test_a_cut_archive_costs_no_published_card(root, tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(root, "job")
    (file := tmp_path / "job.tar").write_bytes(packed.getvalue())
    expected = data(convert(file, tmp_path / "out"))
    file.write_bytes(packed.getvalue()[: packed.getvalue().index(b"job/node1") - 700])
    assert data(store := convert(file, tmp_path / "out")) == expected
    assert len(store.manifest.unreachable) == 2


@pytest.mark.parametrize("table", ["kernels", "cards"])
def test_damage_to_the_only_copy_of_a_card_stops_the_run(table, root, tmp_path):
    convert(root, out := tmp_path / "out")
    shutil.rmtree(root / "node1")
    os.truncate(next(out.glob(f"parquet/{table}/*")), 100)
    before = (out / "manifest.json").read_bytes()
    with pytest.raises(api.ProfetlError, match="node1/rank1_ascend_pt is not there to rebuild it"):
        convert(root, out, keep=True)
    assert (out / "manifest.json").read_bytes() == before


@pytest.mark.parametrize("pattern", ["analysis.db", "ascend_pytorch_profiler_1.db", "profiler_info_1.json"])
def test_a_read_error_is_tried_again_and_never_spoils_a_published_card(pattern, tmp_path, refuse):
    root, out = shutil.copytree(DEMO / "rank1_ascend_pt", tmp_path / "rank1_ascend_pt"), tmp_path / "out"
    expected = contents(convert([DEMO / "rank3_ascend_pt", root], tmp_path / "fresh"))
    refuse(file := next(root.rglob(pattern)))
    assert contents(convert([DEMO / "rank3_ascend_pt", root], out)) != expected
    refuse(None)
    assert contents(convert([DEMO / "rank3_ascend_pt", root], out)) == expected
    os.utime(file)
    refuse(file)
    store = convert([DEMO / "rank3_ascend_pt", root], out)
    assert data(store) == {name: table for name, table in expected.items() if name != "diagnostics"}
    assert store.manifest.unreachable == ["rank1_ascend_pt"]


def test_a_file_that_never_could_be_read_does_not_hold_back_new_data(root, tmp_path, refuse):
    refuse(next(root.rglob("profiler_metadata.json")))
    before = convert(root, tmp_path / "out").rows("kernels")
    write_cards(tmp_path / "later", 2, name="node{rank}/rank{rank}_ascend_pt", layers=5)
    shutil.copytree(tmp_path / "later", root, dirs_exist_ok=True)
    store = convert(root, tmp_path / "out")
    assert store.rows("kernels") == convert(tmp_path / "later", tmp_path / "fresh").rows("kernels") != before


def test_an_unreadable_file_that_is_known_only_by_its_content_is_not_taken_for_lost(root, tmp_path, refuse):
    file = next(root.rglob("kernel_details.csv"))
    file = file.rename(file.with_name("renamed.csv"))
    expected = data(convert(root, tmp_path / "out"))
    refuse(file)
    assert data(store := convert(root, tmp_path / "out")) == expected
    assert len(store.manifest.unreachable) == 1
