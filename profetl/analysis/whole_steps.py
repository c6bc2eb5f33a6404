"""Step times that do not depend on where a run was cut.

A step's device time lasts until the next step's first op. The last step has no next one, so it lacks that wait, and
a short run would seem faster than a long one. Here it is given the mean wait of the card's other steps.

    step  work    wait   device time   here
    1     1500    700    2200          2200
    2     1500    720    2220          2220
    3     1500    -      1500          2210
"""

from profetl.analysis.scope import Scope

_STEPS = """
    WITH work AS (
        SELECT card, step, max(start_ns + dur_ns) - min(start_ns) AS span_ns FROM (
            SELECT card, step, start_ns, dur_ns, true AS is_kernel FROM kernels
            UNION ALL SELECT card, step, start_ns, dur_ns, false FROM collectives
        ) GROUP BY card, step HAVING bool_or(is_kernel)
    ), measured AS (
        SELECT c.capture, p.*, p.step = l.step_max AS is_last,
               CASE WHEN span_ns NOTNULL THEN least(greatest(device_ns - span_ns, 0), free_ns) END AS wait_ns
        FROM {periods} AS p JOIN cards AS c USING (card) JOIN {last} AS l USING (card) LEFT JOIN work USING (card, step)
        WHERE is_counted AND p.step NOTNULL
    ), completed AS (
        -- Without the kernels' times the wait is unknown, and the others' free time stands in whole.
        SELECT *, CASE WHEN NOT is_last THEN free_ns ELSE round(coalesce(
                      free_ns - wait_ns + avg(wait_ns) FILTER (NOT is_last) OVER others,
                      avg(free_ns) FILTER (NOT is_last) OVER others, free_ns))::BIGINT END AS whole_free_ns,
               bool_or(NOT is_last) OVER others AS has_wait
        FROM measured WINDOW others AS (PARTITION BY card)
    )
    SELECT capture, card, step, computing_ns, exposed_communication_ns, whole_free_ns AS free_ns,
           computing_ns + exposed_communication_ns + whole_free_ns AS device_ns, has_wait,
           whole_free_ns - free_ns + wait_ns AS wait_ns
    FROM completed"""


def whole_steps(scope: Scope) -> str:
    """Names a table like `Scope.periods`, of the numbered steps that count.

    `wait_ns` is the part of `free_ns` after the step's last op. `has_wait` is false on a card with only its last step.
    """
    return scope.once(_kept)


def _kept(scope: Scope) -> str:
    steps = scope.session.store.read("steps", ["card", "step", "computing_ns"]).drop_null()
    last = scope.session.hold("last_steps", steps.group_by("card").aggregate([("step", "max")]))
    return scope.session.keep("whole_steps", _STEPS.format(periods=scope.periods, last=last))
