"""The files in a process's folder that no reader knows."""

import re
from collections.abc import Iterator

from profetl.diagnostics import Code, Diagnostic
from profetl.inputs.process import UNKNOWN, Process

NOT_READ = Code(
    "input.not_read",
    "warning",
    "A file in a process's folder may hold data, but no reader knows its name, its content or its compression.",
    "If it is a profile, unpack it or restore its name. The other files were read.",
)

_NO_DATA = re.compile(
    r"\.(log(\.\d+)?|md|rst|pdf|html?|png|jpe?g|gif|svg|py[ci]?|ipynb|sh|c|cc|cpp|h|ya?ml|toml|ini|cfg|lock|md5|sha\d*)$"
    r"|^(readme|license|notes?)\b|^\.",
    re.IGNORECASE,
)
_MOST_NAMED = 20


def unread_files(process: Process) -> Iterator[Diagnostic]:
    files = [file for file in process.of_kind(UNKNOWN) if file.size and not _NO_DATA.search(file.name)]
    for file in files[:_MOST_NAMED]:
        yield NOT_READ("no reader knows this file, so it was not read", file=file.path)
    if rest := files[_MOST_NAMED:]:
        yield NOT_READ("this file and those after it were not read either", file=rest[0].path, count=len(rest))
