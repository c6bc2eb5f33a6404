"""What a reader must know before trusting a diff."""

from collections.abc import Iterator

from profetl.analysis.diff.basis import Side, is_reported, per, per_step, waits_differ, work
from profetl.analysis.diff.ops import kernel_means
from profetl.analysis.units import counted, listed, percent

_OF_PROGRAM = {
    "framework ops (ProfilerActivity.CPU)": ("framework_ops", "true"),
    "modules (with_stack=True)": ("framework_ops", "starts_with(name, 'nn.Module: ')"),
    "shapes of framework ops (record_shapes=True)": ("framework_ops", "input_shapes NOTNULL"),
}
_NOTABLE_SHAPES = 0.05  # of a side's kernel time


def caveats(old: Side, new: Side) -> list[str]:
    texts, stepwise = [], per_step(old, new)
    for side, scope, other in (("before", old, new), ("after", new, old)):
        if other.has_steps and per(old, new) == "window":
            texts.append(f"There are no steps {side}, so whole windows are compared, whatever their lengths.")
        if (other.has("kernels") or is_reported(other)) and not work(scope, "kernels", stepwise=stepwise)[1]:
            where = f"in the steps {side}" if stepwise else side
            texts.append(f"There are no kernels {where}, so ops are not compared.")
        if lacking := [what for what, source in _OF_PROGRAM.items() if other.has(*source) and not scope.has(*source)]:
            texts.append(f"There are no {lacking[0]} {side}, so the change is not split by those.")
        if damaged := sum(card["status"] != "ok" for card in scope.cards):
            texts.append(f"Data is lost on {counted(damaged, 'card')} {side}, which may pass for a change.")
        if (captures := len({card["capture"] for card in scope.cards})) > 1:
            texts.append(f"{captures} captures are pooled {side}; --capture-{'a' if scope is old else 'b'} picks one.")
    if len(old.cards) != len(new.cards) and old.is_timeline:
        texts.append(f"{counted(len(old.cards), 'card')} before and {len(new.cards):,} after; figures are per card.")
    if stepwise and waits_differ(old, new):
        texts.append("A run's last step lacks the wait for a next one, so that wait is left out of both sides.")
    return texts


def unlike(old: Side, new: Side) -> Iterator[str]:
    """How the sides differ in more than their code, so that a change in time may be no regression."""
    for key, what in (("chip", "chips"), ("core_mhz", "core frequencies"), ("profiler_level", "profiler levels")):
        before, after = (sorted({str(dict(card)[key]) for card in side.cards} - {"None"}) for side in (old, new))
        if before and after and before != after:
            yield f"other {what}: {listed(before)} before, and {listed(after)} after"
    # Only another profiler than Ascend's says how it is told to collect.
    is_foreign = [all(card["collect_with"] for card in side.cards) for side in (old, new)]
    if is_foreign[0] != is_foreign[1]:
        yield f"other profilers: only the run {'after' if is_foreign[0] else 'before'} is from Ascend's"
    if not (old.has("kernels") and new.has("kernels")):
        return
    has_shapes = [side.has("kernels", "input_shapes NOTNULL") for side in (old, new)]
    if all(has_shapes) and (share := _share_of_other_shapes(old, new)) > _NOTABLE_SHAPES:
        yield f"other shapes: {percent(share)} of one side's kernel time is in shapes that the other lacks"
    has_levels = all(card["profiler_level"] for card in (*old.cards, *new.cards))
    if has_shapes[0] != has_shapes[1] and not has_levels and shares_kernels(old, new):
        yield f"other profiler levels: shapes were recorded only {'before' if has_shapes[0] else 'after'}"


def shares_kernels(old: Side, new: Side) -> bool:
    before, after = (kernel_means(side, per_step(old, new), by_shape=False) for side in (old, new))
    return bool(before.keys() & after.keys())


def _share_of_other_shapes(old: Side, new: Side) -> float:
    before, after = (kernel_means(side, per_step(old, new), by_shape=True) for side in (old, new))
    shares = [0.0]
    for own, other in ((before, after), (after, before)):
        types = {op_type for op_type, _ in other}
        lone = sum(ns for key, (_, ns) in own.items() if key[0] in types and key not in other)
        shares.append(lone / (sum(ns for _, ns in own.values()) or 1))
    return max(shares)
