"""What the side files and the first slice show that the raw reader would leave out."""

from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostic
from profetl.formats.encoding import LFS_POINTER, lfs_refusal
from profetl.inputs.candidate import Candidate
from profetl.inputs.staging import Inputs
from profetl.readers.raw.completeness import UNFINISHED, UNKNOWN_CHIP, report_small_files
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import prof_directories

_POINTER_BYTES = range(120, 140)  # a version line, a SHA-256 and a size


def refusals(inputs: Inputs) -> list[str]:
    slices = inputs.of_kind("raw_slice")
    for file in slices:
        if file.size in _POINTER_BYTES and Candidate(inputs.process.root / file.path, file.size).head.startswith(
            LFS_POINTER
        ):
            return [str(lfs_refusal(file.path))]
    findings: list[Diagnostic] = []
    for folders in prof_directories(inputs) if slices else ():
        report_small_files(ProfDirectory(inputs, ProcessTables(inputs.scratch), folders, findings.append))
    costs = {UNKNOWN_CHIP.name: ", so the raw data's device tasks cannot be read"}
    # The layout already warns of a collection that did not end.
    return [f"{finding}{costs.get(finding.code, '')}" for finding in findings if finding.code != UNFINISHED.name]
