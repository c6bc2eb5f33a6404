"""Choose the form that a process is read from."""

import importlib
from pathlib import Path

from profetl.errors import InputError
from profetl.intake.cards import Cards
from profetl.intake.inputs import Inputs
from profetl.intake.process import Form


def read_process(inputs: Inputs, scratch: Path, only: Form | None = None) -> Cards:
    forms = [form for form in inputs.process.forms if only in (None, form)]
    if len(forms) > 1 and forms[0] == "db" and not inputs.of_kind("profile_db"):
        forms.pop(0)
    if not forms:
        raise InputError(inputs.process.source, "it holds no data in this form", "Leave out --from.")
    cards = Cards(scratch)
    importlib.import_module(f"profetl.readers.{forms[0]}").read(inputs, cards)
    cards.facts["form"] = forms[0]
    cards.settle()
    return cards
