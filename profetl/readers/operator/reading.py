"""Read each launch of an operator profile."""

from profetl.dataset.process_tables import ProcessTables
from profetl.errors import InputError
from profetl.inputs.staging import Inputs
from profetl.readers.operator import board, costs, timeline, views
from profetl.readers.operator.launches import find_launches

_TABLES = ("kernels", "block_metrics", "instructions", "source_lines", "operator_views", "events")


def read(inputs: Inputs, cards: ProcessTables) -> None:
    taken: set[tuple[int | None, str | None, int]] = set()
    for launch in find_launches(inputs, cards):
        blocks = views.load(launch)
        kernels = board.read_basic_info(launch, blocks)
        while (launch.device, launch.operator, launch.number) in taken:
            launch.number += 1
        taken.add((launch.device, launch.operator, launch.number))
        board.add_metrics(launch, kernels, blocks)
        costs.add_costs(launch, blocks)
        timeline.add_timeline(launch, blocks, is_simulated=not kernels)
        views.keep(launch, blocks)
    if not any(map(cards.rows, _TABLES)):
        for finding in cards.diagnostics:
            if finding.severity == "error":
                raise InputError(finding.file or "", finding.message.rstrip("."), "")
        raise InputError(inputs.process.source, "the operator profile has no rows", "Profile the operator again.")
