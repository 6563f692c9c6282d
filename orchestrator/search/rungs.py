"""The constants of successive halving, and the step counts at which trials are compared."""

from collections.abc import Sequence

REDUCTION_FACTOR = 3
MIN_RUNG_COUNT = 3
# Beyond `MIN_RUNG_COUNT`, a lower rung is added only if it has this many steps. Earlier scores predict too little.
MIN_EXTRA_RUNG_STEPS = 100
# A larger budget adds a rung only if it has this many times the steps of the last stored rung.
MIN_EXTENSION_FACTOR = 1.5


def plan_rungs(max_steps: int, stored_rungs: Sequence[int] = (), use_halving: bool = True) -> list[int]:
    """Return increasing step counts up to `max_steps`. The `stored_rungs` of a resumed sweep are kept."""
    rungs = [max_steps]
    while use_halving:
        lower_rung = rungs[0] // REDUCTION_FACTOR
        if lower_rung < (1 if len(rungs) < MIN_RUNG_COUNT else MIN_EXTRA_RUNG_STEPS):
            break
        rungs.insert(0, lower_rung)
    if not stored_rungs:
        return rungs
    return [*stored_rungs, *(rung for rung in rungs if rung >= MIN_EXTENSION_FACTOR * stored_rungs[-1])]


def get_min_complete_count(objectives: Sequence[str]) -> int:
    """Return the number of top-ranked trials that are fully trained even if halving would leave fewer."""
    return 2 * len(objectives)
