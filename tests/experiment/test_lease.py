"""The lease that allows one driver per storage."""

import json
import time

import pytest

from orchestrator import InputError
from orchestrator.experiment import lease
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.fileio.storage import Storage


@pytest.fixture
def directories(tmp_path, monkeypatch):
    """Two working copies of one storage."""
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 2)
    return [ExperimentDirectory(tmp_path / name, Storage(str(tmp_path / "shared"))) for name in "ab"]


def write_other_lease(directory):
    directory.remote.write_bytes(lease.LEASE_FILE, json.dumps({"holder": "other", "time": time.time()}).encode())


def test_lease_excludes_second_driver_until_released(directories):
    first, second = directories
    with lease.acquire_lease(first):
        assert lease.is_running(second)
        with pytest.raises(InputError, match="in use by another run"), lease.acquire_lease(second):
            pass
    assert not lease.is_running(second)


def test_lease_without_heartbeat_expires(directories):
    write_other_lease(directories[0])
    with lease.acquire_lease(directories[1]) as lease_lost:
        assert not lease_lost.is_set()


def test_holder_detects_takeover(directories):
    with lease.acquire_lease(directories[0]) as lease_lost:
        deadline = time.monotonic() + 30
        while not lease_lost.wait(0.15):  # a heartbeat in progress may overwrite one write
            assert time.monotonic() < deadline
            write_other_lease(directories[1])
