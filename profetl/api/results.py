"""The dicts that `summary` and `diff` return, which a notebook shows as tables and charts."""

from typing import Any

from yaml.representer import Representer, SafeRepresenter

from profetl.analysis import summary
from profetl.analysis.blocks import Sections, Text
from profetl.analysis.diff import display
from profetl.analysis.summary.listing import MOST_IN_FULL
from profetl.viewer.notebook import Displayed


class _Result(Displayed, dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # so that it loads where profetl is not installed


class Summary(_Result):
    def _sections(self) -> Sections:
        captures = self["captures"]
        for capture in captures[:MOST_IN_FULL]:
            if len(captures) > 1:
                yield f"Capture {capture['title']}", []
            yield from summary.brief(capture)
        if len(captures) > MOST_IN_FULL:
            yield "", [Text(f"{MOST_IN_FULL} of {len(captures):,} captures. Choose others with capture=.", "note")]


class Diff(_Result):
    def _sections(self) -> Sections:
        layout = display.laid_out(self, display.detailed)
        yield "", layout.unpaired
        if layout.is_long:
            yield "", layout.overview
            return
        for title, sections in layout.pairs:
            if layout.overview:
                yield f"Capture {title}", []
            yield from sections


# PyYAML goes by the exact type.
for _representer in (Representer, SafeRepresenter):
    for _kind in (Summary, Diff):
        _representer.add_representer(_kind, SafeRepresenter.represent_dict)
