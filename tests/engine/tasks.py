"""Building and running tasks on an engine."""

import torch

from orchestrator.config.custom_models import register_model
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.data.device_frames import load_device_frames
from orchestrator.engine.engine import Engine
from orchestrator.fileio.names import get_model_path
from orchestrator.fileio.storage import Storage
from orchestrator.inference.model_file import load_model
from orchestrator.models.operators import OPERATORS
from orchestrator.models.registry import MODELS
from orchestrator.tasks import TrainTask
from orchestrator.training.backend import Backend
from orchestrator.training.trainer import Trainer
from tests.helpers import CPU, TINY_CONFIG, get_small_model_config

_SMALL_BATCH = {"train.batch_size": 8, "train.crop": 16}
_RFONET = get_small_model_config("rfonet") | _SMALL_BATCH
BUILT_IN_CONFIGS = {
    **{name: get_small_model_config(name) | _SMALL_BATCH for name in MODELS},
    **{name: _RFONET | {"model.operator": name} for name in OPERATORS},
    **{name: _RFONET | {"model.mixing": name} for name in ("mixstyle", "dsu")},
    "whole frames": _RFONET | {"train.crop": 0},
    "poly decay": _RFONET | {"train.decay": "poly", "train.optimizer": "adam"},
}
HOST_STATE_STATEMENTS = [
    "x = x * (1 + 0.01 * random.random())",
    "x = x + 0.01 * numpy.random.rand()",
    "self.calls += 1",
]
HOST_TRANSFER_STATEMENTS = [
    "x = x - 0 * x.mean().item()",
    "x = x - 0 * x.mean().tolist()",
    "x = x + 0 * x[x > 0].sum()",
    "x = x * torch.tensor([1.0])",
]
_NETWORK_SOURCE = """import os, random, numpy, torch
from torch import nn
class Network(nn.Sequential):
    calls = 0
    def forward(self, x):
        {}
        return super().forward(x).sigmoid()
def build():
    return Network(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 1))
"""


def write_network(directory, statement):
    """Return the config values of a custom network whose forward pass starts with `statement`."""
    (directory / "net.py").write_text(_NETWORK_SOURCE.format(statement))
    return {"model.name": register_model(f"{directory}/net.py:build")} | _SMALL_BATCH


def build_task(name, target_step, values=TINY_CONFIG, seed=0, **options):
    return TrainTask(name, resolve_config(values).to_flat(), seed, target_step, **options)


def create_engine(sources, directory, device=CPU, slot_count=1, **options):
    datasets = load_datasets(sources)

    def get_frames(split):
        return [dataset.splits[split] for dataset in datasets]

    return Engine(get_frames, Storage(str(directory)), device, slot_count, **options)


def run_tasks(engine, *tasks):
    """Return the outcomes in the order of `tasks`."""
    engine.submit_tasks(tasks)
    outcomes = {task.checkpoint_directory: outcome for task, outcome in iter(engine.run_until_outcome, None)}
    return [outcomes[task.checkpoint_directory] for task in tasks]


def load_weights(directory, task):
    detector = load_model(get_model_path(directory / task.checkpoint_directory, task.target_step))
    return torch.cat([tensor.flatten() for tensor in detector.state_dict().values()])


def create_trainer(sources, values=TINY_CONFIG):
    domains = [dataset.splits["train"] for dataset in load_datasets(sources)]
    return Trainer(resolve_config(values), load_device_frames(domains, CPU), 0, Backend(CPU))
