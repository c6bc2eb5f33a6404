"""Ask the forms what each file is, and their layouts which files make up a process."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from profetl.diagnostics import Code, Diagnostic
from profetl.errors import StorageError
from profetl.inputs.candidate import Candidate
from profetl.inputs.forms import Form
from profetl.inputs.process import UNKNOWN
from profetl.storage import compression

NOT_RECOGNISED = Code(
    "input.reader_failed",
    "warning",
    "A reader failed while it looked at a file, so it could not say whether the file is its own.",
    "If the reader is a plug-in, upgrade or uninstall it. Otherwise please report this.",
)

# What operating systems and tools leave behind, and profetl's own scratch.
_LITTER_FILES = (r"\._[^/]*", r"\.DS_Store", r"Thumbs\.db", r"desktop\.ini", r"\.profetl-[^/]+\.files")
_LITTER_FOLDERS = ("__MACOSX", r"\.git", r"\.venv", r"profetl-[0-9a-f]{12}-\w+", r"\.profetl-[0-9a-f]{8}")
_NAMES_MATCHED = 3  # a pattern sees the file's name and those of the two folders above it

Answer = TypeVar("Answer")


class Claim(NamedTuple):
    """The fields of `InputFile` that the forms decide."""

    kind: str
    form: str | None
    parts: tuple[str, ...] = ()


class _Names:
    """The patterns of some kinds, as one regular expression."""

    def __init__(self, patterns: Mapping[str, str | None]) -> None:
        self._kinds = {f"kind{at}": kind for at, kind in enumerate(patterns) if patterns[kind]}
        self._regex = _path_end([f"(?P<{group}>{patterns[kind]})" for group, kind in self._kinds.items()])

    def search(self, path: str) -> tuple[int, str] | None:
        """The length of the longest match, and its kind."""
        match = self._regex.search(path)
        return (len(match[0]), self._kinds[match.lastgroup]) if match and match.lastgroup else None


class Recogniser:
    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = forms
        self.layouts = list(dict.fromkeys(form.layout for form in forms))
        self.failures: list[Diagnostic] = []
        self._form_of = {kind: form for form in forms for kind in form.patterns}
        self._names = [_Names(form.patterns) for form in forms] + [_Names(it.side_files) for it in self.layouts]
        self._litter_file = _path_end([*_LITTER_FILES, *(name for it in self.layouts for name in it.litter_files)])
        folders = [*_LITTER_FOLDERS, *(name for it in self.layouts for name in it.litter_folders)]
        self._litter_folder = re.compile(f"/({'|'.join(folders)})$")

    @property
    def key(self) -> str:
        """Changes when a plug-in is added, removed or changed."""
        return hashlib.sha256(ascii([(form.name, form.version) for form in self.forms]).encode()).hexdigest()[:12]

    def is_litter(self, folder: str) -> bool:
        return bool(self._litter_folder.search(folder))

    def companions(self, name: str) -> set[str]:
        """The files beside a lone file that any layout wants read with it."""
        return {other for form in self.forms for other in self._ask(form, name, form.layout.companions, name) or ()}

    def classify(self, file: Candidate) -> Claim | None:
        """None for litter. The file is opened only if its name says nothing, or its form may `split` it."""
        tail = "/".join(file.path.rsplit("/", _NAMES_MATCHED)[-_NAMES_MATCHED:])
        if tail.endswith((".JSON", ".CSV", ".DB")):
            tail = re.sub(r"[A-Z]+$", lambda extension: extension[0].lower(), tail)
        if self._litter_file.search(tail):
            return None
        kind = self._by_name(tail) or self._by_content(file) or UNKNOWN
        if not (form := self._form_of.get(kind)):
            return Claim(kind, None)
        parts = self._ask(form, file.path, form.split, file) if form.split else None
        return Claim(kind, form.name, tuple(parts or ()))

    def group(self, kinds: Mapping[str, str], folder_name: str = "") -> tuple[dict[str, list[str]], list[str]]:
        """The paths of each process by its root, which is a folder or a lone file, and the paths of no process."""
        found: dict[str, list[str]] = defaultdict(list)
        for layout in self.layouts:
            known = {*layout.side_files, *(kind for kind, form in self._form_of.items() if form.layout is layout)}
            if not (own := {path: kind for path, kind in kinds.items() if kind in known}):
                continue
            form = next(form for form in self.forms if form.layout is layout)
            groups = self._ask(form, next(iter(own)), layout.group, own, folder_name) or {}
            for root, paths in groups.items():
                found[root] += paths
        claimed = {path for paths in found.values() for path in paths}
        strays: list[str] = []
        for path in kinds:
            if path not in claimed:
                owner = next((folder for folder in _ancestors(path) if folder in found), None)
                (strays if owner is None else found[owner]).append(path)
        return dict(found), strays

    def _by_name(self, tail: str) -> str | None:
        matches = [match for names in self._names if (match := names.search(tail))]
        return max(matches, key=lambda match: match[0])[1] if matches else None

    def _by_content(self, file: Candidate) -> str | None:
        name = compression.plain_name(file.path.lower())
        forms = [form for form in self.forms if name.endswith(tuple(form.suffixes))]
        for form, question in [(form, form.sniff) for form in forms] + [(form, form.guess) for form in forms]:
            if question and (kind := self._ask(form, file.path, question, file)):
                if isinstance(kind, str) and kind in form.patterns:
                    return kind
                self._note_failure(form, ValueError(f"{kind!r} is no kind in its `patterns`"), file.path)
        return None

    def _ask(self, form: Form, path: str, question: Callable[..., Answer], *arguments: object) -> Answer | None:
        """One reader's fault must not stop the others."""
        try:
            return question(*arguments)
        except StorageError:
            raise
        except Exception as error:
            self._note_failure(form, error, path)
            return None

    def _note_failure(self, form: Form, error: Exception, path: str) -> None:
        message = f"the {form.name} reader failed on it ({type(error).__name__}: {error})"
        self.failures.append(NOT_RECOGNISED(message, file=posixpath.basename(path)))


def _path_end(patterns: Sequence[str]) -> re.Pattern[str]:
    nothing = "(?!)"
    return re.compile(rf"(?:^|/)(?:{'|'.join(patterns) or nothing})(?:{compression.SUFFIX})?$")


def _ancestors(path: str) -> Iterator[str]:
    while path.strip("/"):
        path = posixpath.dirname(path)
        yield path
