import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from orchestrator.cluster.subprocesses import MLFLOW_ENVIRONMENT
from tests.helpers import write_dataset

os.environ.update(MLFLOW_ENVIRONMENT)
torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # later collections skip all that was imported


def pytest_sessionfinish():
    gc.unfreeze()  # Triton would report its frozen objects as leaks


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ORCHESTRATOR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("datasets") / "tiny", count=30)


@pytest.fixture(scope="session")
def other_dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("datasets") / "other", first_seed=500)


@pytest.fixture
def create_plan(tiny_dataset, tmp_path):
    """A function that builds a plan from a preset's name or a space's YAML text."""
    from orchestrator.api.options import SweepOptions
    from orchestrator.api.plan import build_plan

    def build_test_plan(space, **options):
        if ":" in space:
            (tmp_path / "space.yaml").write_text(space, encoding="utf-8", newline="")
            space = tmp_path / "space.yaml"
        return build_plan(SweepOptions(space, **{"data": tiny_dataset, "out": tmp_path / "out", **options}))

    return build_test_plan


@pytest.fixture
def format_v1(tmp_path, monkeypatch):
    """The working directory, with the datasets, sweeps and training runs that release 0.1.0 stored."""
    directory = tmp_path / "format_v1"
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format_v1.tar.xz", directory)
    monkeypatch.chdir(directory)
    return directory
