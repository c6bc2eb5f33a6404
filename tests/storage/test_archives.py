import gzip
import io
import shutil
import stat
import tarfile
import zipfile

import pytest

from profetl import ProfetlError, limits
from profetl.storage import archives
from tests.support.converting import DEMO, contents, convert, findings, rows


def tar_of(path, *members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = content
            tar.addfile(member, io.BytesIO(content) if member.size else None)
    return path


@pytest.mark.parametrize(
    ("kind", "name"), [("tar", "a.tar"), ("gztar", "a.tar.gz"), ("gztar", "a.tgz"), ("zip", "a.ZIP")]
)
def test_an_archive_gives_the_rows_of_its_folder_and_is_unpacked_once(kind, name, demo_rows, tmp_path, unpacked):
    shutil.move(shutil.make_archive(tmp_path / "made", kind, DEMO), tmp_path / name)
    store = convert(tmp_path / name, tmp_path / "out")
    assert contents(store) == demo_rows
    assert unpacked == [tmp_path / name]
    assert all(source.startswith(f"{tmp_path / name}/") for (source,) in rows(store, "cards", "source"))


def test_only_an_archive_with_a_card_to_read_is_unpacked_again(tmp_path, unpacked, reads):
    root = shutil.copytree(DEMO, tmp_path / "cards")
    shutil.make_archive(tmp_path / "in/first", "zip", root, "rank0_ascend_pt")
    shutil.rmtree(root / "rank0_ascend_pt")
    shutil.make_archive(tmp_path / "in/rest", "gztar", root)

    def work(**settings):
        unpacked.clear()
        reads.clear()
        store = convert(tmp_path / "in", tmp_path / "out", **settings)
        assert rows(store, "cards", "rank", "status") == [(rank, "ok") for rank in range(4)]
        return sorted(path.name for path in unpacked), len(reads)

    assert work() == (["first.zip", "rest.tar.gz"], 4)
    assert work() == work(offsets_ns={"1": 5}) == ([], 0)
    assert work(step_marker="Step") == (["first.zip", "rest.tar.gz"], 4)
    with (root / "rank3_ascend_pt/profiler_info_3.json").open("a") as file:
        file.write(" ")
    shutil.make_archive(tmp_path / "in/rest", "gztar", root)
    assert work(step_marker="Step") == (["rest.tar.gz"], 1)
    assert work(step_marker="Step") == ([], 0)


def test_an_archive_of_archives_in_a_folder(demo_rows, tmp_path):
    for card in filter(lambda path: path.is_dir(), DEMO.iterdir()):
        shutil.make_archive(tmp_path / "cards" / card.name, "gztar", card)
    shutil.make_archive(tmp_path / "in/job", "zip", tmp_path / "cards")
    for marker in (None, "Step"):  # the second run knows the archive, and must find its files all the same
        store = convert(tmp_path / "in", tmp_path / "out", step_marker=marker)
        assert rows(store, "cards", "rank", "status") == [(rank, "ok") for rank in range(4)]
        assert store.read("kernels")["start_ns"] == demo_rows["kernels"]["start_ns"]


def test_bare_gzipped_traces_are_cards(tmp_path):
    trace = next(DEMO.rglob("trace_view.json"))
    (tmp_path / "in").mkdir()
    for name in ("rank-3.json.gz", "rank-4.json.gz"):
        (tmp_path / "in" / name).write_bytes(gzip.compress(trace.read_bytes()))
    plain = rows(convert(trace, tmp_path / "plain"), "tasks", "name", "start_ns", "dur_ns")
    store = convert(tmp_path / "in", tmp_path / "out", align="none")
    assert rows(store, "cards", "name", "rank") == [("rank-3.json.gz", 3), ("rank-4.json.gz", 4)]
    assert plain
    assert rows(store, "tasks", "name", "start_ns", "dur_ns") == plain * 2


def test_a_cut_gzip_keeps_what_is_whole(tmp_path):
    packed = gzip.compress(next(DEMO.rglob("trace_view.json")).read_bytes())
    (tmp_path / "rank-3.json.gz").write_bytes(packed[:-200])
    store = convert(tmp_path / "rank-3.json.gz", tmp_path / "out")
    assert rows(store, "cards", "status") == [("partial",)]
    assert "archive.damaged" in findings(store, "error")
    assert store.rows("tasks")


@pytest.mark.parametrize("kind", ["tar", "gztar"])
def test_a_cut_archive_marks_its_cards_partial(kind, tmp_path):
    made = tmp_path / shutil.make_archive(tmp_path / "job", kind, DEMO)
    made.write_bytes(made.read_bytes()[: made.stat().st_size * 2 // 3 // 512 * 512])
    store = convert(made, tmp_path / "out")
    assert "ok" not in {status for (status,) in rows(store, "cards", "status")}
    assert "archive.damaged" in findings(store, "error")


def test_a_tar_cut_between_two_members_is_noticed(tmp_path):
    whole = tar_of(tmp_path / "a.tar", ("one", b"1"), ("two", b"2"))
    whole.write_bytes(whole.read_bytes()[:1024])
    entries, found = archives.unpack(whole, "a.tar", tmp_path / "files")
    assert [entry.path for entry in entries] == ["one"]
    assert [finding.code for finding in found] == ["archive.damaged"]


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"version https://git-lfs.github.com/spec/v1\n"])
def test_what_is_no_archive_is_named(content, tmp_path):
    (tmp_path / "job.zip").write_bytes(content)
    with pytest.raises(ProfetlError, match=r"job\.zip: it is cut short or corrupt"):
        convert(tmp_path / "job.zip", tmp_path / "out")


def test_links_and_paths_that_lead_outside_are_refused(tmp_path):
    outside = ["../up", str(tmp_path / "absolute"), "a/../../up", "..\\up", "C:\\drive"]
    links = [
        ("link", (tarfile.SYMTYPE, str(tmp_path))),
        ("hard", (tarfile.LNKTYPE, "kept")),
        ("pipe", (tarfile.FIFOTYPE, "")),
    ]
    tar = tar_of(tmp_path / "a.tar", ("./kept", b"1"), *[(name, b"x") for name in outside], *links)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        for name in ("kept", *outside):
            zipped.writestr(name, "1")
        (link := zipfile.ZipInfo("link")).external_attr = stat.S_IFLNK << 16
        zipped.writestr(link, "..")
    for archive, refused in ((tar, 8), (tmp_path / "a.zip", 6)):
        entries, (finding,) = archives.unpack(archive, archive.name, tmp_path / "files/inner")
        assert [entry.path for entry in entries] == ["kept"]
        assert (finding.code, finding.count) == ("archive.refused_member", refused)
    assert {path.name for path in tmp_path.rglob("*")} == {"a.tar", "a.zip", "files", "inner", "kept"}


def test_expansion_past_the_limit_fails_that_archive_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    bomb = tar_of(tmp_path / "bomb.tar.gz", ("trace_view.json", bytes(20 << 20)))
    store = convert([DEMO, bomb], tmp_path / "out")
    (failure,) = [failure for (failure,) in rows(store, "cards", "failure") if failure]
    assert "expands to more than 300 times its size" in failure
    assert len(store.cards) == 5


def test_names_from_chinese_windows_survive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("XXXX/file", "1")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"XXXX", "性能".encode("gbk")))
    entries, _ = archives.unpack(tmp_path / "a.zip", "a.zip", tmp_path / "files")
    assert [entry.path for entry in entries] == ["性能/file"]
