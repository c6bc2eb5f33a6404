"""The views of rates, run once for all who read them."""

from profetl.analysis.scope import Scope
from profetl.dataset.views import view


def kept_peaks(scope: Scope) -> str:
    """Names the rows of `card_peaks`."""
    return scope.session.keep("peaks", "SELECT * FROM card_peaks")


def kept_rates(scope: Scope) -> str:
    """Names the rows of `kernel_rates`. Call it through `scope.once`."""
    rates = view("kernel_rates").sql
    return scope.session.keep("rates", f"WITH card_peaks AS (FROM {scope.once(kept_peaks)}) FROM ({rates})")
