"""Read the framework's files with the reader that knows them."""

from profetl.dataset.process_tables import ProcessTables
from profetl.inputs.staging import Inputs
from profetl.readers.framework import mindspore, torch
from profetl.readers.framework.files import Files


def read(inputs: Inputs, cards: ProcessTables) -> None:
    """Add the framework's rows, and link them to the launches that `cards` already holds."""
    files = Files(inputs, cards)
    for name, reader in (("pytorch", torch), ("mindspore", mindspore)):
        if files.take(reader.FILES, peek=True):
            cards.info.framework = cards.info.framework or name
            reader.read(files, cards)
    files.report_unread()
