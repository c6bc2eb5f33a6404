"""The checked-in exports are what the vendor's programs wrote, of what the generator writes today."""

import re

import pytest

from fixtures.generator.exports import CAPTURES
from fixtures.generator.exports.programs import digest, exports_in, provenance
from tests.support.captures import SYNTHETIC
from tests.support.converting import DEMO

STALE = "export it again: see fixtures/expected/README.md"


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_is_generated_data_and_the_vendors_untouched_export(name, tmp_path):
    root, recorded = SYNTHETIC / name, provenance(SYNTHETIC)[name]
    write_raw, _ = CAPTURES[name]
    write_raw(tmp_path / name)
    exports = exports_in(root)
    assert digest(tmp_path / name) == digest(root, set(root.rglob("*")) - exports) == recorded["input_sha256"], STALE
    assert digest(root, exports) == recorded["exports_sha256"], STALE
    assert {".csv", ".json", ".db"} == {path.suffix for path in exports}


def test_no_export_names_a_folder_of_the_machine_that_wrote_it():
    for path in filter(lambda path: path.is_file(), [*SYNTHETIC.rglob("*"), *DEMO.rglob("*")]):
        assert not re.search(rb"/(tmp|home|root|work|Users)/", path.read_bytes()), path
