"""Profiling configs where their trials would run, before a sweep."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from orchestrator.config.custom_models import ModelCode, install_model_code, read_model_code
from orchestrator.config.schema import Config, FlatConfig, resolve_config
from orchestrator.data.frames import Frames
from orchestrator.data.synthetic import SYNTHETIC_DOMAINS, load_synthetic_frames
from orchestrator.engine.profiler import StepProfile, profile_step
from orchestrator.execution.preflight import run_on_worker
from orchestrator.execution.resources import ResourceConfig
from orchestrator.inference.device import select_device
from orchestrator.models.keys import MODEL_NAME_KEY


def profile_configs(
    configs: Sequence[Config], domains: Sequence[Frames], resources: ResourceConfig
) -> tuple[list[StepProfile], ResourceConfig]:
    """Return the profile of each config, and `resources` with the slot count that all of them allow."""
    if resources.address:
        calls = [
            partial(_profile_on_worker, config.to_flat(), read_model_code(config.model.name), len(domains))
            for config in configs
        ]
        profiles = run_on_worker(resources.address, resources.gpus_per_worker, calls)
    else:
        device = select_device() if resources.uses_gpus else torch.device("cpu")
        profiles = [profile_step(config, domains, device) for config in configs]
    slot_count = resources.slots_per_worker or min(profile.select_slot_count() for profile in profiles)
    return profiles, replace(resources, slots_per_worker=min(slot_count, resources.max_slots_per_worker))


def _profile_on_worker(values: FlatConfig, code: ModelCode, domain_count: int) -> StepProfile:
    """Use synthetic frames, because the datasets have not been transferred yet."""
    from orchestrator.execution.trainable import get_assigned_device  # Ray Tune is slow to import

    install_model_code(values[MODEL_NAME_KEY], code)
    frames = load_synthetic_frames(next(iter(SYNTHETIC_DOMAINS)), "val")
    return profile_step(resolve_config(values), [frames] * domain_count, get_assigned_device())
