"""Driving the product's `Coordinator` with simulated tasks and a simulated clock. The tests use this too."""

import heapq
import tempfile
from itertools import count

from orchestrator.experiment.journal import Journal
from orchestrator.fileio.storage import Storage
from orchestrator.search.coordinator import Coordinator
from orchestrator.tasks import Phases

SEARCH_ONLY = Phases(confirm=False)


def simulate_sweep(spec, frames, run_task, journal=None, phases=SEARCH_ONLY, slot_count=1, max_task_count=None):
    """Run tasks until the sweep has finished, or `max_task_count` tasks have, and return the journal.

    `run_task(task, trial, start_seconds)` returns the task's outcome and its duration in seconds.
    """
    journal = journal or Journal()
    now = journal.state.elapsed
    journal.clock = lambda: now
    running, sequence_numbers, finished_count = [], count(), 0
    with tempfile.TemporaryDirectory() as checkpoint_root:
        coordinator = Coordinator(spec, journal, Storage(checkpoint_root), frames, phases, slot_count)
        while finished_count != max_task_count:
            for task in coordinator.get_next_tasks(slot_count - len(running)):
                outcome, seconds = run_task(task, coordinator.get_trial(task), now)
                heapq.heappush(running, (now + seconds, next(sequence_numbers), task, outcome))
            if coordinator.is_finished:
                break
            now, _, task, outcome = heapq.heappop(running)
            coordinator.record_outcome(task, outcome)
            finished_count += 1
    return journal
