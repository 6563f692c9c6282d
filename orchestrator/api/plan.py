"""Validating a sweep's options, and deciding what it will do. This writes nothing in the sweep's directory."""

import os
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from orchestrator.api.location import SweepLocation
from orchestrator.api.options import SweepOptions, get_space_label, to_list
from orchestrator.config.complexity import measure_complexity
from orchestrator.config.recipe import UNSEEN_DOMAIN_DEFAULTS
from orchestrator.config.schema import Config, validate_keys_are_used
from orchestrator.config.search_space import SpaceDefinition
from orchestrator.config.space_file import load_space
from orchestrator.data.dataset import Dataset, get_dataset_name
from orchestrator.data.domains import DomainRoles, Domains, assign_roles, load_domains, select_trained_sources
from orchestrator.data.fingerprint import compute_fingerprint
from orchestrator.data.frames import DATA_VERSION
from orchestrator.errors import InputError
from orchestrator.execution.allocation import allocate_resources
from orchestrator.execution.profiling import profile_configs
from orchestrator.execution.resources import ResourceConfig
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.spec import Budget, DatasetSpec, SearchConfig, Spec
from orchestrator.fileio.migrations import select_output_keys
from orchestrator.fileio.storage import StorageError
from orchestrator.search.budget import MINIMAL_CONFIRMATION, BudgetPlanner
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search.cost_model import CostModel
from orchestrator.search.warm_start import load_warm_start_points
from orchestrator.search_spaces.parameters import Range
from orchestrator.search_spaces.space import RandomTrial

_EXAMPLE_COUNT = 4
_RANDOM_POINT_COUNT = 2000
_MAX_BUILD_ATTEMPTS = 20
_USAGE_CHECK_COUNT = 500  # of the random points, to find a key that never has an effect


@dataclass(frozen=True)
class Plan:
    directory: ExperimentDirectory
    spec: Spec
    domains: Domains
    resources: ResourceConfig
    candidates: CandidateSpace
    candidate_count: int | None  # None if there are too many to list
    example_configs: list[Config]  # a few random candidates, or all rows
    notices: list[str]

    @property
    def max_trial_count(self) -> int | None:
        counts = [count for count in (self.spec.budget.max_trials, self.candidate_count) if count]
        return min(counts, default=None)


def build_plan(options: SweepOptions) -> Plan:
    try:
        return _build_plan(options)
    except StorageError as error:  # before any work, the input is at fault
        raise InputError(str(error).rstrip(".") + ".") from error


def _build_plan(options: SweepOptions) -> Plan:
    options.validate_values()
    space = load_space(os.fspath(options.space), options.set)
    roles = assign_roles(options.data, options.target, options.rank_on, bool(space.list_multi_domain_modules()))
    notices = _apply_space_defaults(space, roles, options.budget)
    name = _build_sweep_name(options, roles)

    # A sweep that has trials keeps the rules that it started with.
    started_spec = SweepLocation(options, name).get_started_spec()
    data_version = started_spec.data_version if started_spec else DATA_VERSION
    if started_spec and data_version == 1:
        for key, value in select_output_keys(started_spec.search.fixed_params).items():
            if key in space.keys:
                space.fixed_params.setdefault(key, value)

    # The space is validated before the datasets are loaded, which can take minutes.
    search = _build_search_config(options, space, roles.rank_on)
    candidates = CandidateSpace.from_search_config(search, space.base_values)
    example_configs = _select_example_configs(candidates, space)
    domains = load_domains(roles, options.lists, data_version)
    search.sources = _build_dataset_specs(domains.sources)
    search.targets = _build_dataset_specs(domains.targets)
    location = SweepLocation(options, name)  # again, because another run may have started there meanwhile
    stored_spec = location.get_resumed_spec(search)

    directory, train_frames = location.directory, domains.frames["train"]
    largest_config = max(example_configs, key=lambda config: measure_complexity(config.model)["macs"])
    resources = allocate_resources(
        options.workers, options.gpus_per_trial, options.address, directory.storage, largest_config, search.objectives
    )
    cost = None
    if options.time is not None:
        cost, resources = _measure_cost(search, candidates, example_configs, domains, resources)
    planner = BudgetPlanner(search, example_configs[0], domains.frames, resources.slot_count, cost)
    stored_budget = stored_spec.budget if stored_spec else None
    budget = planner.plan_budget(options.budget, options.trials, options.parse_time(), options.confirm, stored_budget)
    if options.confirm:
        notices += _list_confirmation_notices(budget)

    fingerprint = stored_spec.fingerprint if stored_spec else compute_fingerprint(train_frames)
    spec = Spec(
        data_version=data_version,
        id=uuid.uuid4().hex,
        name=name,
        search=search,
        budget=budget,
        base_values=space.base_values,
        warm_start_points=load_warm_start_points(to_list(options.warm_start), fingerprint),
        fingerprint=fingerprint,
        storage=directory.remote.uri if directory.remote else None,
        tracking_uri=options.tracking_uri,
    )
    if stored_spec:
        spec.id, spec.name, spec.base_values = stored_spec.id, stored_spec.name, stored_spec.base_values
        spec.warm_start_points = spec.warm_start_points or stored_spec.warm_start_points
        spec.tracking_uri = spec.tracking_uri or stored_spec.tracking_uri
    spec.base_values = spec.base_values | {"train.steps": budget.max_steps}
    candidates = CandidateSpace.from_search_config(search, spec.base_values)
    return Plan(
        directory, spec, domains, resources, candidates, candidates.count_candidates(), example_configs, notices
    )


def _apply_space_defaults(space: SpaceDefinition, roles: DomainRoles, budget_name: str | None) -> list[str]:
    """Fix the keys that follow from the datasets and the budget, and return notices about them."""
    notices = []
    if len(select_trained_sources(roles.sources, roles.rank_on)) == 1:
        notices = space.restrict_to_one_domain()
    if budget_name == "paper" and "train.recipe" not in space.parameters:
        space.fixed_params.setdefault("train.recipe", "paper")
    user_keys = {*space.fixed_params, *space.parameters}
    if roles.targets and user_keys.isdisjoint([*UNSEEN_DOMAIN_DEFAULTS, "train.resize", "train.recipe"]):
        space.fixed_params |= UNSEEN_DOMAIN_DEFAULTS
    return notices


def _build_sweep_name(options: SweepOptions, roles: DomainRoles) -> str:
    source_names = "+".join(map(get_dataset_name, roles.sources)) if options.data else "synthetic"
    name = f"{get_space_label(options.space)}-{source_names}"
    if options.target:
        name += f"-to-{'+'.join(map(get_dataset_name, roles.targets))}"
    return name


def _build_search_config(options: SweepOptions, space: SpaceDefinition, rank_on: str) -> SearchConfig:
    """Return the config without its datasets."""
    for key, parameter in space.parameters.items():
        is_continuous = isinstance(parameter, Range) and not (parameter.step or parameter.integer)
        if options.sampler == "grid" and is_continuous:
            raise InputError(f"--sampler grid cannot list the range of {key}: give it a step, or a list of choices.")
    return SearchConfig(
        parameters={key: parameter.model_dump() for key, parameter in space.parameters.items()},
        fixed_params=space.fixed_params,
        start_points=space.start_points,
        rows=space.rows,
        sources=[],
        targets=[],
        rank_on=rank_on,
        seed=options.seed,
        sampler=options.sampler,
        objectives=list(dict.fromkeys(to_list(options.objectives))),
        limits=options.parse_limits(),
    )


def _build_dataset_specs(datasets: Sequence[Dataset]) -> list[DatasetSpec]:
    return [DatasetSpec.model_validate(dataset, from_attributes=True) for dataset in datasets]


def _select_example_configs(candidates: CandidateSpace, space: SpaceDefinition) -> list[Config]:
    """Return configs whose networks can be built. Raise `InputError` if there are none, or if a key has no effect."""
    rng = random.Random(0)
    row_count = len(space.rows)
    points = space.rows or [candidates.space.suggest_values(RandomTrial(rng)) for _ in range(_RANDOM_POINT_COUNT)]
    examples, attempt_count = [], 0
    for point in points:
        if not candidates.validate_candidate(point):
            continue
        attempt_count += 1
        if config := candidates.validate_candidate(point, build=True):
            examples.append(config)
        if not row_count and (len(examples) == _EXAMPLE_COUNT or attempt_count == _MAX_BUILD_ATTEMPTS):
            break
    if not examples:
        raise InputError(f"No candidate can be trained. {candidates.rejection_reason}")
    if len(examples) < row_count and not candidates.limits:
        raise InputError(f"Not every row can be trained. {candidates.rejection_reason}")

    unlimited_candidates = CandidateSpace(candidates.space, candidates.fixed_params, limits={})
    configs = [unlimited_candidates.validate_candidate(point) for point in points[:_USAGE_CHECK_COUNT]]
    valid_configs = [config for config in configs if config]
    validate_keys_are_used(space.fixed_params, space.parameters, examples + valid_configs)
    return examples


def _measure_cost(
    search: SearchConfig,
    candidates: CandidateSpace,
    example_configs: list[Config],
    domains: Domains,
    resources: ResourceConfig,
) -> tuple[CostModel, ResourceConfig]:
    """Return the cost of a typical candidate while all slots are busy, and `resources` with their count."""
    configs = example_configs
    if not search.rows:  # most of a confirmation trains the first candidate, or one of similar cost
        first_point = next(candidates.space.iter_initial_points([], search.seed))
        first_config = candidates.validate_candidate(first_point, build=True)
        configs = [first_config or example_configs[-1], example_configs[0]]
    profiles, resources = profile_configs(configs, domains.frames["train"], resources)
    step_seconds = mean(profile.estimate_step_seconds(resources.slots_per_worker or 1) for profile in profiles)
    return CostModel.from_step_time(step_seconds, example_configs[0], domains.frames), resources


def _list_confirmation_notices(budget: Budget) -> list[str]:
    if not budget.has_confirmation:
        return ["this time is too short to confirm the result as well; `orchestrator confirm` can do that afterwards"]
    if budget.confirmation == MINIMAL_CONFIRMATION:
        return [
            "this time fits only short trials and the smallest confirmation; --no-confirm would train a better model"
        ]
    return []
