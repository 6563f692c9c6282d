"""A worker whose tasks only wait. It does not import PyTorch, so that 64 of them fit in memory."""

import os
import random
import time
from pathlib import Path

import ray
from ray import tune

from orchestrator.execution.reports import POLL_SECONDS, TaskEnded, WorkerStarted
from orchestrator.tasks import TrainResult


class Sleeper(tune.Trainable):
    """The file named by `SLEEPER_DURATION_PATH` holds the mean seconds of a task, which may change between tasks."""

    def setup(self, config):
        self.slot_count = int(os.environ["SLEEPER_SLOT_COUNT"])
        self.running = []  # pairs of a placement and its task

    def submit_tasks(self, tasks):
        mean_seconds = float(Path(os.environ["SLEEPER_DURATION_PATH"]).read_text())
        start_time = time.time()
        for task in tasks:
            end_time = start_time + mean_seconds * random.uniform(0.5, 1.5)
            self.running.append(({"worker": os.getpid(), "start_time": start_time, "end_time": end_time}, task))
        self.running.sort(key=lambda pair: pair[0]["end_time"])

    def step(self):
        if not self.iteration:
            runtime = ray.get_runtime_context()
            return {"report": WorkerStarted(runtime.current_actor, runtime.get_node_id(), self.slot_count)}
        remaining_seconds = self.running[0][0]["end_time"] - time.time() if self.running else float("inf")
        if len(self.running) < self.slot_count and remaining_seconds > POLL_SECONDS:
            time.sleep(POLL_SECONDS)
            return {"report": None}
        time.sleep(max(0, remaining_seconds))
        placement, task = self.running.pop(0)
        score = random.Random(str(task.config)).random()
        scores = {"iou": score, "peak_iou": score, "latency": 0.0}
        result = TrainResult(task.target_step, scores, frame_count=1, seconds=1.0, placement=placement)
        return {"report": TaskEnded(task, result, self.slot_count)}
