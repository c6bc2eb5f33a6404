"""Parameters that titles spell, such as `impl` and `batch` in `torch_b64`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from profetl.analysis.comparison.change_points import FEWEST_VALUES
from profetl.analysis.comparison.result import FIELDS
from profetl.errors import UsageError

Value = str | int | float
Parameters = dict[str, Value | None]

REPEAT = r"(?:/\d{8}T\d{6}Z[^/]*)?"  # a repeated run's title ends in its start
_DATE = re.compile(r"(?<!\d)20\d\d[-_./]?[01]\d[-_./]?[0-3]\d([-_T ]?[0-2]\d([-_:]?[0-5]\d){1,2}Z?(-\d+)?)?")


def parse(pattern: str, titles: Sequence[str]) -> list[Parameters]:
    """Each title's parameters, which are all None where it does not match. Those that are always numbers become so."""
    expression = _compiled(pattern)
    names = list(expression.groupindex)
    matches = [expression.search(title) for title in titles]
    if titles and not any(matches):
        raise UsageError(f"--pattern {pattern} matches no title, such as {titles[0]}.")
    columns = {column_of(name): _typed([match[name] if match else None for match in matches]) for name in names}
    return [{name: values[at] for name, values in columns.items()} for at in range(len(titles))]


def column_of(name: str) -> str:
    """A parameter that is named like one of the figures, such as `op`, has the column `title_op`."""
    return f"title_{name}" if name in FIELDS or name == "start" else name


def _compiled(pattern: str) -> re.Pattern[str]:
    """A template matches the last folders of a title, and its fields stay within one folder."""
    text = pattern
    if "(?P<" not in pattern:
        pieces = re.split(r"(\{\w+\}|\*)", pattern)
        for at, piece in enumerate(pieces):
            pieces[at] = re.escape(piece) if at % 2 == 0 else ".*" if piece == "*" else f"(?P<{piece[1:-1]}>[^/]+)"
        text = f"(?:^|/){''.join(pieces)}{REPEAT}$"
    try:
        expression = re.compile(text)
    except re.error as error:
        raise UsageError(f"--pattern {pattern}: {error.msg}.") from None
    if not expression.groupindex:
        raise UsageError(f"--pattern {pattern} names no parameter. Write it like '{{impl}}_b{{batch}}'.")
    return expression


def _typed(texts: Sequence[str | None]) -> Sequence[Value | None]:
    for kind, form in ((int, r"-?\d{1,18}"), (float, r"-?\d{1,15}(\.\d+)?([eE]-?\d{1,2})?")):
        if all(re.fullmatch(form, text) for text in texts if text is not None):
            numbers = [None if text is None else kind(text) for text in texts]
            if len(set(numbers)) == len(set(texts)):  # versions 2.1 and 2.10 are no numbers
                return numbers
    return texts


def without_date(title: str) -> str:
    return re.sub(r"[-_]*/[-_/]*", "/", _DATE.sub("/", title)).strip("/")


def are_nights(titles: Sequence[str], days: int) -> bool:
    """Whether captures that began on so many different days repeat the same benchmarks, rather than sweep others."""
    dates = [_DATE.search(title) for title in titles]
    if all(dates):
        return len({re.sub(r"\D", "", date[0])[:8] for date in dates if date}) >= FEWEST_VALUES
    # Besides their series, the titles may differ only in a number or a commit.
    series = series_of(titles)
    rest = (
        [part for part in title.split("/") if part not in own.split("/")]
        for title, own in zip(titles, series, strict=True)
    )
    forms = {re.sub(r"[0-9a-f]{7,}|\d+", "0", "/".join(parts)) for parts in rest}
    return days >= FEWEST_VALUES and len(forms) == 1 and len(titles) <= 2 * days * len(set(series))


def series_of(titles: Sequence[str]) -> list[str]:
    """Which benchmark each capture of a history is a run of. The titles are in order of time.

    It is the title without its date. Failing that, it is the folders that come back in turns: a night's does not.
    """
    if all(map(_DATE.search, titles)):
        undated = [without_date(title) for title in titles]
        if 2 * len(set(undated)) <= len(titles):  # otherwise something else changes nightly too, such as a commit
            return undated
    folders = [without_date(title).split("/") for title in titles]
    places = defaultdict(list)
    for at, parts in enumerate(folders):
        for part in set(parts):
            places[part].append(at)
    recurring = {part for part, found in places.items() if found[-1] - found[0] >= len(found)}
    return ["/".join(part for part in parts if part in recurring) for parts in folders]
