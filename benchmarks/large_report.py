"""Time `orchestrator report` on 1,000 trials of the `joint` space. Their scores are random; no model is trained."""

import argparse
import random
import subprocess
import tempfile
import time

from benchmarks.common import CLI_COMMAND, format_target_status
from benchmarks.simulation import simulate_sweep
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.engine.task_runner import LOSS_POINTS_PER_TASK
from orchestrator.evaluation.metrics import METRICS
from orchestrator.experiment.journal import Journal
from orchestrator.tasks import TrainResult

TARGET_SECONDS = 30


def write_simulated_sweep(output_directory, trial_count):
    """Write the spec and the journal of a finished search, and return its state."""
    rng = random.Random(0)

    def run_task(task, trial, start_seconds):
        scores = dict.fromkeys([*METRICS, "peak_iou", "latency"], rng.random())
        scores |= {"params": 1, "macs": rng.randrange(10**9)}
        losses = [(task.target_step - offset, rng.random()) for offset in reversed(range(LOSS_POINTS_PER_TASK))]
        return TrainResult(task.target_step, scores, frame_count=1, seconds=1.0, losses=losses), 1.0

    options = SweepOptions(
        "joint",
        out=output_directory,
        trials=trial_count,
        budget="standard",
        sampler="random",
        objectives=["iou", "macs"],
    )
    plan = build_plan(options)
    plan.directory.write_spec(plan.spec)
    return simulate_sweep(plan.spec, plan.domains.frames, run_task, Journal(plan.directory.journal_path)).state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as output_directory:
        state = write_simulated_sweep(output_directory, options.trials)
        start_time = time.perf_counter()
        subprocess.run([*CLI_COMMAND, "report", output_directory], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start_time
    status = format_target_status(seconds <= TARGET_SECONDS)
    print(f"a report on {len(state.trials):,} trials: {seconds:.1f} s (target {TARGET_SECONDS} s: {status})")


if __name__ == "__main__":
    main()
