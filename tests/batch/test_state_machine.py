"""Any order of runs, exports, mishaps and users' files keeps three promises.

No file that profetl did not write changes. The manifest's dataset opens whole. A complete run has all that is listed.
"""

import errno
import itertools
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import profetl
from profetl.dataset import manifest
from profetl.dataset.reader import Store
from profetl.storage.location import Location

HEADER = "Stream ID,Task ID,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
CARDS = st.sampled_from(["a/rank0_ascend_pt", "a/rank1_ascend_pt", "b/rank2_ascend_pt"])
OUTPUTS = st.sampled_from([(), ("chrome",), ("insight",), ("chrome", "insight")])
PLANTED = ["trace.json", "insight/mine.txt", "insight/rank1_ascend_pt/mine.csv", "parquet/kernels/mine.parquet"]
# How a run ends: by itself, or at its n-th change of a file, with an error or with no chance to tidy up.
ENDINGS = st.none() | st.tuples(st.sampled_from(["error", "kill"]), st.integers(0, 90))


class Killed(BaseException):
    pass


@contextmanager
def ending(how):
    changes = itertools.count()

    def failing(change):
        def call(location, *given):
            if ".lock" not in location.name:
                number = next(changes)
                if how[0] == "kill" and number >= how[1]:
                    raise Killed
                if number == how[1]:
                    raise OSError(errno.ENOSPC, "No space left on device")
            return change(location, *given)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("write", "receive", "unlink", "remove") if how else ():
            patch.setattr(Location, name, failing(getattr(Location, name)))
        try:
            yield
        except profetl.ProfetlError as error:
            causes = ["in the way", "no profiler data", "no such file", *(["disk is full"] if how else [])]
            assert any(cause in str(error) for cause in causes), error


class Job(RuleBasedStateMachine):
    """Two listed inputs. `a` is a folder, and `b` is a link to a disk that may go away."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.out = self.root / "out"
        self.users = {}  # the content of each file that profetl did not write
        self.inputs = {}  # each card's kernels
        self.is_mounted = True
        self.versions = itertools.count()
        (self.root / "disk").mkdir()
        (self.root / "b").symlink_to("disk")

    def teardown(self):
        shutil.rmtree(self.root)

    def file_of(self, card):
        return self.root / card.replace("b/", "disk/") / "ASCEND_PROFILER_OUTPUT/kernel_details.csv"

    def published(self):
        """Each card's kernels, which reads every file that the manifest lists."""
        if not manifest.load(Location.of(self.out)):
            return {}
        store = Store(Location.of(self.out))
        for table, files in store.manifest.tables.items():
            assert len(store.read(table)) == sum(file.rows for file in files)
        kernels = {
            os.path.relpath(card["source"], self.root): store.read("kernels", ["name"], card["card"])[0].to_pylist()
            for card in store.cards
        }
        assert len(kernels) == len(store.cards), "a card is doubled"
        return kernels

    @initialize(to=OUTPUTS, how=ENDINGS)
    def begin(self, to, how):
        for card in CARDS.elements:
            self.change(card)
        self.convert(to, False, how)
        if to and self.published():  # so that even a short walk has an export to replace
            self.export(to, None)

    @rule(card=CARDS)
    def change(self, card):
        name, file = f"Add{next(self.versions)}", self.file_of(card)
        self.inputs[card] = [name]
        self.users[file] = f"{HEADER}1,1,{name},Add,AI_CORE,1736408883000000.000,10\n"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.users[file])
        os.utime(file, (0, next(self.versions)))

    @rule(card=CARDS)
    def vanish(self, card):
        if self.inputs.pop(card, None):
            del self.users[self.file_of(card)]
            shutil.rmtree(self.file_of(card).parents[1])

    @rule()
    def mount_or_unmount(self):
        self.is_mounted = not self.is_mounted
        (self.root / "b").unlink()
        (self.root / "b").symlink_to("disk" if self.is_mounted else "nowhere")

    @rule(folder=st.sampled_from(["out", "exported"]), path=st.sampled_from(PLANTED))
    def plant(self, folder, path):
        file, listing = self.root / folder / path, manifest.load(Location.of(self.out))
        is_free = folder == "exported" or (listing and path not in listing.stamps)
        if is_free and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self.users.setdefault(file, "mine"))

    @rule(to=OUTPUTS, keep=st.booleans(), how=ENDINGS)
    def convert(self, to, keep, how):
        before, dataset = self.published(), None
        reachable = {card: names for card, names in self.inputs.items() if self.is_mounted or card[0] == "a"}
        missed = {card: names for card, names in before.items() if card[0] not in {it[0] for it in reachable}}
        expected = (before if keep else missed) | reachable
        with ending(how):
            listed = [self.root / "a", self.root / "b"]
            dataset = profetl.convert(listed, self.out, to=("parquet", *to), keep=keep, workers=1, scratch=self.root)
        assert self.published() in ([expected] if dataset else [before, expected])
        if dataset:
            is_dangling = not self.is_mounted and any(card[0] == "b" for card in missed)
            assert dataset.is_complete == (not is_dangling if keep else not missed)
            listing = manifest.load(Location.of(self.out))
            assert len(listing.outputs) == len(to)
            files = {path for path in self.out.rglob("*") if path.is_file()} - self.users.keys()
            assert files == {self.out / path for path in (manifest.NAME, *listing.stamps)}

    @precondition(lambda self: (self.out / manifest.NAME).exists())
    @rule(to=OUTPUTS.filter(len), how=ENDINGS)
    def export(self, to, how):
        folder, written = self.root / "exported", None
        with ending(how and (how[0], how[1] // 3)):
            written = profetl.export(self.out, folder, to=to, workers=1, scratch=self.root)
        if written and "insight" in to:
            assert len(list(folder.glob("insight/**/kernel_details.csv"))) == len(self.published())

    @invariant()
    def users_files_are_untouched(self):
        assert {file: file.read_text() for file in self.users} == self.users


TestJob = Job.TestCase
# A failure is not shrunk, which would take minutes.
TestJob.settings = settings(
    max_examples=int(os.environ.get("PROFETL_EXAMPLES", "6")), stateful_step_count=14, phases=[Phase.generate]
)
