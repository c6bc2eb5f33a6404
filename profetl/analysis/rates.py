"""The views of rates, run once for all who read them."""

from profetl.analysis.kernel_batches import in_batches
from profetl.analysis.scope import Scope
from profetl.dataset.views import view


def kept_peaks(scope: Scope) -> str:
    """Names the rows of `card_peaks`."""
    return scope.session.keep("peaks", "SELECT * FROM card_peaks")


def kept_rates(scope: Scope) -> str:
    """Names the rows of `kernel_rates`. Call it through `scope.once`."""
    sums, rates = in_batches(scope, "kernel_sums", view("kernel_sums").sql), view("kernel_rates").sql
    return scope.session.keep(
        "rates", f"WITH card_peaks AS (FROM {scope.once(kept_peaks)}), kernel_sums AS (FROM {sums}) FROM ({rates})"
    )
