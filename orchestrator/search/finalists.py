"""Choosing the candidates that the confirmation retrains."""

from contextlib import suppress

from orchestrator.config.schema import resolve_config
from orchestrator.errors import InputError
from orchestrator.experiment.events import ConfirmationCandidate, Role
from orchestrator.experiment.ranking import rank_trials
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState, Trial
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search_spaces.controls import build_control_values, get_config_family, has_controls
from orchestrator.search_spaces.parameters import Values


def has_last_promotion(trial: Trial, max_steps: int) -> bool:
    return trial.running_rung == max_steps or trial.is_complete(max_steps)


def select_confirmation_candidates(
    spec: Spec, state: ExperimentState, space: CandidateSpace, finalist_count: int
) -> list[ConfirmationCandidate]:
    """Return the reference, then the finalists, then the other compared configs. Equal configs appear once."""
    search, budget = spec.search, spec.budget.confirmation
    ranked_trials = rank_trials(state.trials, spec)
    if not ranked_trials:
        return []
    # During the search, the trials that are training to the last rung are the likely finalists.
    max_steps = spec.budget.max_steps
    ranked_trials.sort(key=lambda trial: not has_last_promotion(trial, max_steps))
    trial_numbers = {frozenset(trial.values.items()): trial.number for trial in ranked_trials}
    # Replicates are found by their config, which an earlier release may have stored with other keys.
    distinct_configs = {frozenset(replicate.config.items()): replicate.config for replicate in state.replicates}
    stored_configs = {resolve_config(config).get_identity_key(): config for config in distinct_configs.values()}
    candidates: dict[str, ConfirmationCandidate] = {}

    def add_candidate(values: Values, role: Role) -> ConfirmationCandidate:
        config = space.build_config(values)
        key = config.get_identity_key()
        if key not in candidates:
            candidates[key] = ConfirmationCandidate(
                values=values,
                config=stored_configs.get(key, config.to_flat()),
                unused_keys=list(config.get_unused_keys()),
                trial_number=None,
            )
        candidate = candidates[key]
        if candidate.trial_number is None:
            candidate.trial_number = trial_numbers.get(frozenset(values.items()))
        candidate.roles.append(role)
        return candidate

    default_values = {key: spec.base_values[key] for key in search.parameters if key != "train.steps"}
    try:
        reference = add_candidate(search.rows[0] if search.rows else default_values, "reference")
    except InputError:  # the defaults are incompatible with the fixed keys
        reference = add_candidate(state.trials[0].values, "reference")
    for trial in ranked_trials[:finalist_count]:
        add_candidate(trial.values, "finalist")
    if len(candidates) == 1 and len(ranked_trials) > finalist_count:  # the reference needs a challenger
        add_candidate(ranked_trials[finalist_count].values, "finalist")

    if search.rows:
        for trial in state.trials:
            add_candidate(trial.values, "row")
    elif has_controls(search.parameters):
        with suppress(InputError):
            add_candidate(build_control_values(reference.config), "sorted")
        families = {get_config_family(search.parameters, candidate.config) for candidate in candidates.values()}
        max_family_count = len(families) + budget.family_count
        for trial in ranked_trials:
            family = get_config_family(search.parameters, trial.config)
            if family not in families and len(families) < max_family_count:
                families.add(family)
                add_candidate(trial.values, "family")
    return list(candidates.values())
