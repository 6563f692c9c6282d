"""A lease that allows one driver per storage, across machines. Its holder rewrites a small file every few seconds."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.remote import compute_short_digest
from orchestrator.fileio.locks import DirectoryLockedError, is_directory_locked
from orchestrator.fileio.storage import Storage, StorageError

LEASE_FILE = ".lease"
HEARTBEAT_INTERVAL_SECONDS = 2.0
LEASE_TIMEOUT_SECONDS = 10.0


def is_running(directory: ExperimentDirectory) -> bool:
    if directory.remote:
        return time.time() - _read_lease(directory.remote).get("time", 0) < LEASE_TIMEOUT_SECONDS
    return is_directory_locked(directory.path)


@contextmanager
def acquire_lease(directory: ExperimentDirectory) -> Iterator[threading.Event]:
    """Yield an event that is set if another driver takes the lease. The caller must hold the directory's lock."""
    lease_lost, released = threading.Event(), threading.Event()
    remote = directory.remote
    if not remote:
        yield lease_lost
        return
    holder = compute_short_digest(f"{socket.gethostname()}:{directory.path.resolve()}")
    if not _take_lease(remote, holder):
        raise DirectoryLockedError(f"{remote.uri} is in use by another run. Wait for it, or give another --storage.")
    thread = threading.Thread(target=_send_heartbeats, args=(remote, holder, lease_lost, released), daemon=True)
    thread.start()
    try:
        yield lease_lost
    finally:
        released.set()
        thread.join(HEARTBEAT_INTERVAL_SECONDS)
        if not lease_lost.is_set():
            with suppress(StorageError):
                remote.delete_file(LEASE_FILE)


def _take_lease(remote: Storage, holder: str) -> bool:
    """Return whether `holder` got the lease. Clocks differ, so this waits for a heartbeat and ignores timestamps."""
    poll_seconds = HEARTBEAT_INTERVAL_SECONDS / 4
    initial_lease = _read_lease(remote)
    # An earlier run with the same holder has ended, or the caller would not have the directory's lock.
    if initial_lease.get("holder", holder) != holder:
        deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(poll_seconds)
            lease = _read_lease(remote)
            if not lease:
                break
            if lease != initial_lease:
                return False
    _renew_lease(remote, holder)
    time.sleep(poll_seconds)  # of two drivers that start together, the later writer keeps the lease
    return _read_lease(remote).get("holder") == holder


def _send_heartbeats(remote: Storage, holder: str, lease_lost: threading.Event, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_INTERVAL_SECONDS):
        with suppress(StorageError):  # the driver reports a storage that stays unreachable
            if _read_lease(remote).get("holder", holder) != holder:
                lease_lost.set()
                return
            _renew_lease(remote, holder)


def _read_lease(remote: Storage) -> dict[str, Any]:
    return json.loads(remote.read_bytes(LEASE_FILE) or "{}")


def _renew_lease(remote: Storage, holder: str) -> None:
    remote.write_bytes(LEASE_FILE, json.dumps({"holder": holder, "time": time.time()}).encode())
