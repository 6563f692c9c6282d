"""How busy the real `Coordinator` keeps the slots of one or several devices, with simulated tasks.

Every step takes the same time, and the scores are random. A task counts as busy time only if the search, the selection
of the winner or the verdict uses its result.
"""

import argparse
import random
import tempfile
from statistics import mean

from benchmarks.simulation import simulate_sweep
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.evaluation.metrics import METRICS
from orchestrator.experiment.events import SELECTION
from orchestrator.experiment.replicates import get_stage_seeds
from orchestrator.tasks import EvaluateResult, EvaluateTask, Phases, TrainResult

TARGET_FRACTION = 0.85
# Setting a task up, validating and saving it, in steps of one of 32 slots: about 0.5 s against 28 ms.
TASK_OVERHEAD_STEPS = 18


def simulate_slots(plan, slot_count, seed):
    """Return the sweep's state, and the fraction of the slots' time that went into results that were used."""
    rng = random.Random(seed)
    durations = []

    def run_task(task, trial, start_seconds):
        quality = random.Random(f"{seed}{trial.values}").gauss(0.6, 0.02)
        scores = dict.fromkeys([*METRICS, "peak_iou"], rng.gauss(quality, 0.02)) | {"latency": 0.0}
        if isinstance(task, EvaluateTask):
            outcome, duration = EvaluateResult(scores), TASK_OVERHEAD_STEPS
        else:
            duration = task.target_step - trial.steps + TASK_OVERHEAD_STEPS
            outcome = TrainResult(task.target_step, scores, 1, trial.seconds + duration)
        durations.append((trial, duration))
        return outcome, duration

    spec = plan.spec.model_copy(deep=True)
    spec.search.seed = seed
    state = simulate_sweep(spec, plan.domains.frames, run_task, phases=Phases(), slot_count=slot_count).state
    configs = [candidate.config for candidate in state.candidates if candidate.has_role("reference", "finalist")]
    seeds = get_stage_seeds(spec, SELECTION, state.confirmation.selection_seed_count)
    used_duration = 0
    for trial, duration in durations:
        if trial.stage != SELECTION or (trial.config in configs and trial.seed in seeds):
            used_duration += duration
    return state, used_duration / (slot_count * state.elapsed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", default="erf_schedule")
    parser.add_argument("--slots", type=int, nargs="+", default=[32, 256])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        plan = build_plan(SweepOptions(options.space, data="synthetic-sky", budget="standard", out=directory))
    for slot_count in options.slots:
        states, fractions = zip(*(simulate_slots(plan, slot_count, seed) for seed in range(options.seeds)), strict=True)
        step_count = mean(sum(trial.steps for trial in state.trials + state.replicates) for state in states)
        print(
            f"{slot_count} slots: {mean(fractions):.1%} busy (target {TARGET_FRACTION:.0%}: "
            f"{'met' if mean(fractions) >= TARGET_FRACTION else 'missed'}); {step_count:,.0f} steps in all, "
            f"{mean(state.elapsed for state in states):,.0f} in sequence; "
            f"{mean(state.confirmation.selection_seed_count for state in states):.0f} selection seeds and "
            f"{mean(state.winner.verdict_seed_count for state in states):.0f} verdict seeds"
        )


if __name__ == "__main__":
    main()
