"""`--dry-run`: what a sweep would need, from a short measurement."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean

from orchestrator.api.plan import Plan
from orchestrator.config.complexity import measure_complexity
from orchestrator.config.schema import Config
from orchestrator.engine.profiler import StepProfile
from orchestrator.execution.allocation import WORKER_BYTES
from orchestrator.execution.profiling import profile_configs
from orchestrator.search.cost_model import CostModel, count_confirmation_tasks, estimate_sweep
from orchestrator.search.retention import RETAINED_FRACTION
from orchestrator.search_spaces.space import RandomTrial

MAX_MEASURED_CANDIDATES = 100
_PROFILED_CANDIDATE_COUNT = 4
_MAX_TRIAL_COUNT = 10**6
_FIXED_MEMORY_BYTES = 1100 * 2**20  # this process, the driver and Ray's services
_MODEL_COPY_COUNT = 3  # in the sweep's directory and in MLflow


@dataclass(frozen=True)
class Estimate:
    """The fields are the keys of `--json`. `params` and `macs` are ranges, of a sample if `sizes_sampled`."""

    candidates: int | None
    params: tuple[int, int]
    macs: tuple[int, int]
    sizes_sampled: bool
    trials: int
    seconds: float
    memory_bytes: int
    disk_bytes: int


def estimate_plans(plans: Sequence[Plan]) -> Estimate:
    """Return the estimate for running `plans`, which share one space, one after another."""
    estimates = [_estimate_plan(plan) for plan in plans]
    return replace(
        estimates[0],
        trials=sum(estimate.trials for estimate in estimates),
        seconds=sum(estimate.seconds for estimate in estimates),
        memory_bytes=max(estimate.memory_bytes for estimate in estimates),
        disk_bytes=sum(estimate.disk_bytes for estimate in estimates),
    )


def _estimate_plan(plan: Plan) -> Estimate:
    frames = plan.domains.frames
    is_sampled = plan.candidate_count is None or plan.candidate_count > MAX_MEASURED_CANDIDATES
    configs = sorted(_list_configs(plan, is_sampled), key=lambda config: measure_complexity(config.model)["macs"])
    parameter_counts = [measure_complexity(config.model)["params"] for config in configs]
    mac_counts = [measure_complexity(config.model)["macs"] for config in configs]

    # A step's time follows the MACs, so the profiled candidates are at evenly spaced quantiles of them.
    quantiles = [(index + 0.5) / _PROFILED_CANDIDATE_COUNT for index in range(_PROFILED_CANDIDATE_COUNT)]
    profiled_configs = [configs[int(quantile * len(configs))] for quantile in quantiles]
    profiles, resources = profile_configs(profiled_configs, frames["train"], plan.resources)
    plan = replace(plan, resources=resources)
    costs = [
        CostModel.from_step_time(profile.estimate_step_seconds(resources.slots_per_worker or 1), config, frames)
        for config, profile in zip(profiled_configs, profiles, strict=True)
    ]
    trial_count, seconds = _estimate_trials_and_seconds(plan, CostModel.from_mean(costs))

    data_bytes = sum(path.stat().st_size for path in {domain.path for domain in frames["train"] + frames["val"]})
    worker_bytes = resources.worker_count * WORKER_BYTES
    task_bytes = resources.slot_count * max(profile.working_bytes for profile in profiles)
    return Estimate(
        candidates=plan.candidate_count,
        params=(min(parameter_counts), max(parameter_counts)),
        macs=(min(mac_counts), max(mac_counts)),
        sizes_sampled=is_sampled,
        trials=trial_count,
        seconds=seconds,
        memory_bytes=_FIXED_MEMORY_BYTES + data_bytes + worker_bytes + task_bytes,
        disk_bytes=_estimate_disk_bytes(plan, profiles, trial_count),
    )


def _list_configs(plan: Plan, is_sampled: bool) -> list[Config]:
    if is_sampled:
        rng = random.Random(0)
        points = [plan.candidates.space.suggest_values(RandomTrial(rng)) for _ in range(MAX_MEASURED_CANDIDATES)]
    else:
        points = plan.candidates.list_points() or []
    return [*plan.example_configs, *plan.candidates.iter_distinct_configs(points, build=True)]


def _estimate_trials_and_seconds(plan: Plan, cost: CostModel) -> tuple[int, float]:
    spec, slot_count = plan.spec, plan.resources.slot_count
    trial_count = plan.max_trial_count or _MAX_TRIAL_COUNT
    seconds = estimate_sweep(cost, spec, trial_count, slot_count)
    if spec.budget.max_seconds:
        seconds = min(seconds, spec.budget.max_seconds)
    while trial_count > 1 and estimate_sweep(cost, spec, trial_count, slot_count) > seconds:
        trial_count = int(trial_count * 0.9)
    return trial_count, seconds


def _estimate_disk_bytes(plan: Plan, profiles: Sequence[StepProfile], trial_count: int) -> int:
    budget = plan.spec.budget
    model_bytes = mean(profile.model_bytes for profile in profiles)
    checkpoint_bytes = model_bytes + mean(profile.state_bytes for profile in profiles)
    checkpoint_count = RETAINED_FRACTION * trial_count + plan.resources.slot_count
    model_count = _MODEL_COPY_COUNT
    if budget.has_confirmation:
        model_count += count_confirmation_tasks(plan.spec.search, budget.confirmation).verdict
    return int(checkpoint_count * checkpoint_bytes + model_count * model_bytes)
