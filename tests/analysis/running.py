"""The commands, in this process."""

import json
from unittest.mock import patch

from click.testing import CliRunner

from profetl.api.dataset import Dataset, store_of
from profetl.cli import main


def run(*arguments, status=0, **settings):
    """What the command prints, errors included. A `Dataset` stands for its folder."""
    words = [str(store_of(word).location if isinstance(word, Dataset) else word) for word in arguments]
    with patch("profetl.startup.keep_lean"):  # it would retune the collector and the heap of the tests' process
        result = CliRunner().invoke(main, words, catch_exceptions=False, **settings)
    assert result.exit_code == status, result.output
    return result.output


def run_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status))
