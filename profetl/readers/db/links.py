"""The file stores no flows. Rows that belong together share a `connectionId`.

CANN_API             connectionId      TASK     connectionId      flows
aclrtLaunchKernel    31                MatMul   31                aclrtLaunchKernel -> MatMul
aclmdlExecute        32                Add      32                aclmdlExecute -> Add
                                       Relu     32                aclmdlExecute -> Relu
"""

from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Ints
from profetl.columns.index import KeyIndex
from profetl.dataset.process_tables import ProcessTables


class Connected(NamedTuple):
    """Rows that were added, with the `connectionId` of each."""

    id: Ints
    connection: Ints


class Targets:
    """The rows at which flows may end."""

    def __init__(self, *parts: Connected) -> None:
        self._ids = np.concatenate([part.id for part in parts])
        self.index = KeyIndex(np.concatenate([part.connection for part in parts]))

    def link(self, cards: ProcessTables, kind: str, sources: Connected) -> None:
        """Add a flow for each source and target that share a connection."""
        source, target = self.index.pairs(sources.connection)
        cards.host.append("flows", {"from_id": sources.id[source], "to_id": self._ids[target], "kind": kind})
