import os
import shutil

import pytest

import profetl as api
from fixtures.generator.cluster import write_cards
from profetl import build, schema
from tests.support.converting import DEMO, contents, convert, leftovers, rows, tree

CARDS = sorted(path.name for path in DEMO.iterdir() if path.is_dir())


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(DEMO, tmp_path / "in")


def test_a_second_run_with_no_change_touches_nothing(tmp_path, reads):
    convert(DEMO, tmp_path, ("sqlite",))
    before = tree(tmp_path)
    convert(DEMO, tmp_path, ("sqlite",))
    assert reads.count(CARDS[0]) == 1
    assert tree(tmp_path) == before


def test_only_a_changed_card_is_read_again(root, tmp_path, reads, demo_rows):
    convert(root, tmp_path / "out")
    reads.clear()
    os.utime(
        max((path for path in (root / CARDS[2]).rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    )
    assert contents(store := convert(root, tmp_path / "out")) == demo_rows
    assert reads == [CARDS[2]]
    assert not leftovers(store)


def test_adding_a_card_to_64_parses_one(tmp_path, reads, set_sizes):
    set_sizes(pool_bytes=1 << 40)  # so that every read is in this process, and counted
    *_, late = write_cards(tmp_path / "in", 65)
    shutil.move(late, tmp_path / "late")
    convert(tmp_path / "in", tmp_path / "out")
    assert len(reads) == 64
    shutil.move(tmp_path / "late", late)
    store = convert(tmp_path / "in", tmp_path / "out")
    assert reads[64:] == [late.name]
    assert sorted(set(rows(store, "kernels", "rank"))) == [(rank,) for rank in range(65)]


def test_a_new_setting_or_version_reads_all_again(tmp_path, reads, monkeypatch):
    convert(DEMO, tmp_path)
    convert(DEMO, tmp_path, step_marker="Step")
    monkeypatch.setattr(build, "source_digest", lambda: "another build")
    convert(DEMO, tmp_path, step_marker="Step")
    assert sorted(reads) == sorted(CARDS * 3)


def test_a_card_that_is_no_longer_listed_is_dropped(root, tmp_path, reads):
    convert(root, tmp_path / "out")
    shutil.rmtree(root / CARDS[1])
    reads.clear()
    again = convert(root, tmp_path / "out")
    assert not reads
    assert contents(again) == contents(convert(root, tmp_path / "fresh"))


def test_an_offset_moves_every_instant_of_its_card_without_parsing_and_can_be_undone(tmp_path, reads):
    before = contents(convert(DEMO, tmp_path, align="none"))
    moved = contents(convert(DEMO, tmp_path, align="none", offsets_ns={"1": -8000}))
    checked = 0
    for table in set(schema.TABLES) - {"captures", "collective_arrivals"}:
        for column in schema.table(table).instants:
            triples = zip(
                *(it.to_pylist() for it in (before[table]["rank"], before[table][column], moved[table][column])),
                strict=True,
            )
            shifts = {(rank, new - old) for rank, old, new in triples if old is not None}
            assert shifts <= {(0, 0), (1, 8000), (2, 0), (3, 0)}, f"{table}.{column}"
            checked += (1, 8000) in shifts
    assert checked >= 8
    assert contents(convert(DEMO, tmp_path, align="none")) == before
    assert len(reads) == 4


def test_outputs_follow_the_last_run_and_other_files_stay(tmp_path):
    convert(DEMO, tmp_path, ("sqlite", "chrome"))
    (tmp_path / "notes.txt").write_text("mine")
    store = convert(DEMO, tmp_path, ("perfetto",))
    assert store.manifest.outputs == ["trace.pftrace"]
    assert leftovers(store) == ["notes.txt"]


@pytest.mark.parametrize("pattern", ["parquet/kernels/*", "profile.sqlite", ".summaries/*"])
def test_a_deleted_file_comes_back(pattern, tmp_path, demo_rows):
    convert(DEMO, tmp_path, ("sqlite",))
    next(tmp_path.glob(pattern)).unlink()
    assert contents(convert(DEMO, tmp_path, ("sqlite",))) == demo_rows
    assert len(list(tmp_path.glob(pattern))) == 1


def test_a_cut_file_comes_back(tmp_path, demo_rows):
    convert(DEMO, tmp_path)
    os.truncate(next(tmp_path.glob("parquet/kernels/*")), 100)
    assert contents(convert(DEMO, tmp_path)) == demo_rows


def test_strict_keeps_the_dataset_until_the_card_is_mended(root, tmp_path, reads, demo_rows):
    store = convert(root, tmp_path / "out", ("chrome",), strict=True)
    trace = next(root.rglob("trace_view.json"))
    whole = trace.read_bytes()
    trace.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(api.ProfetlError, match="--strict is set"):
        convert(root, tmp_path / "out", ("chrome",), strict=True)
    assert contents(store) == demo_rows
    assert (tmp_path / "out/trace.json").exists()
    trace.write_bytes(whole)
    assert contents(store := convert(root, tmp_path / "out", ("chrome",), strict=True)) == demo_rows
    assert len(reads) == 6
    assert not leftovers(store)


def test_an_output_may_be_a_link_to_a_folder(tmp_path, demo_rows):
    (tmp_path / "out").symlink_to("disk")
    with pytest.raises(api.UsageError, match="link leads nowhere"):
        convert(DEMO, tmp_path / "out")
    (tmp_path / "disk").mkdir()
    assert contents(convert(f"{DEMO}/", f"{tmp_path}/out/")) == demo_rows
    assert (tmp_path / "disk/manifest.json").exists()


def test_cards_are_packed_in_rank_order_into_files_of_a_set_size(tmp_path, demo_rows, set_sizes):
    set_sizes(file_bytes=1)
    store = convert(DEMO, tmp_path)
    assert len(store.manifest.tables["kernels"]) == 4
    assert list(dict.fromkeys(rows(store, "kernels", "rank"))) == [(0,), (1,), (2,), (3,)]
    assert contents(store) == demo_rows


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("thesis.tex", "holds thesis.tex"),
        ("parquet/mine.parquet", "holds parquet"),
        (".work/mine", "holds .work"),
        ("manifest.json", "no profetl manifest"),
    ],
)
def test_a_folder_that_is_no_dataset_is_refused(file, message, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("{}")
    before = tree(tmp_path)
    with pytest.raises(api.ProfetlError, match=message):
        convert(DEMO, tmp_path)
    assert tree(tmp_path) == before


def test_an_input_inside_the_output_is_refused(root, tmp_path):
    with pytest.raises(api.UsageError, match="lies in the output"):
        convert(root, tmp_path)
