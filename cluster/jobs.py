"""A client for Ray's Jobs API. Ray reads the token from the environment, so it is never part of a job."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The time between SIGTERM and SIGKILL when a job is stopped. Ray's default of 3 s is too short for a clean stop.
STOP_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.5
# A job whose metadata has this key is a sweep. The value is the sweep's name.
_METADATA_KEY = "orchestrator"
_INPUT_ERROR_EXIT_STATUS = 2
_INTERRUPTED_EXIT_STATUS = 130
_VERBOSE_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")
_ADDRESS_VARIABLES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")


class JobError(Exception):
    """A request to Ray's dashboard failed."""


class JobAddressError(JobError):
    """The client could not connect, so it sent no request about a job."""


class JobClient:
    """`address` is that of Ray's dashboard, as a URL or as `HOST:PORT`."""

    def __init__(self, address: str) -> None:
        from ray.job_submission import JobSubmissionClient

        self.address = address if "://" in address else f"http://{address}"
        if "@" in address:
            raise JobAddressError(
                "--address must not contain a password, which messages would show. Set RAY_AUTH_TOKEN instead."
            )
        for logger_name in _VERBOSE_LOGGERS:
            logging.getLogger(logger_name).setLevel(logging.WARNING)
        # These variables would override the address that is passed to Ray.
        hidden_variables = {name: os.environ.pop(name) for name in _ADDRESS_VARIABLES if name in os.environ}
        try:
            with self._translate_errors():
                self.client = JobSubmissionClient(self.address)
        except JobError as error:
            raise JobAddressError(error) from None
        finally:
            os.environ.update(hidden_variables)

    def submit_job(self, name: str, command: str, working_directory: Path, packages: Sequence[str]) -> str:
        """Upload `working_directory`, start `command` in it, and return the job's ID. Each node installs `packages`."""
        runtime_env: dict[str, Any] = {
            "working_dir": str(working_directory),
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS)},
        }
        if packages:
            runtime_env["pip"] = list(packages)
        with self._translate_errors():
            return self.client.submit_job(entrypoint=command, runtime_env=runtime_env, metadata={_METADATA_KEY: name})

    def list_jobs(self) -> list[dict[str, Any]]:
        """Return the jobs that `submit_job` started, oldest first. `started` is a Unix time in seconds."""
        with self._translate_errors():
            jobs = self.client.list_jobs()
        rows = []
        for job in sorted(jobs, key=lambda job: job.start_time or 0):
            if job.metadata and _METADATA_KEY in job.metadata:
                row = {
                    "id": job.submission_id,
                    "state": job.status.lower(),
                    "started": (job.start_time or 0) / 1000,
                    "sweep": job.metadata[_METADATA_KEY],
                }
                rows.append(row)
        return rows

    def get_job_log(self, job_id: str) -> str:
        with self._translate_errors():
            return self.client.get_job_logs(job_id)

    def follow_job(self, job_id: str, on_text: Callable[[str], object]) -> int:
        """Pass each new part of the log to `on_text` until the job ends, and return its exit status."""
        offset = 0
        while True:
            with self._translate_errors():
                info = self.client.get_job_info(job_id)
            log = self.get_job_log(job_id)
            on_text(log[offset:])
            offset = max(offset, len(log))
            if info.status.is_terminal():
                break
            time.sleep(_POLL_INTERVAL_SECONDS)
        if info.status == "STOPPED":
            return _INTERRUPTED_EXIT_STATUS
        if info.driver_exit_code is None:  # the cause is then in Ray's message, not in the log
            on_text(f"{info.message}\n")
        if info.driver_exit_code in (0, _INPUT_ERROR_EXIT_STATUS, _INTERRUPTED_EXIT_STATUS):
            return info.driver_exit_code
        return 1

    def stop_job(self, job_id: str) -> bool:
        """Stop the job, wait until it has ended, and return whether it was running."""
        with self._translate_errors():
            was_running = self.client.stop_job(job_id)
        self.follow_job(job_id, lambda text: None)
        return was_running

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise the exceptions of Ray's client as `JobError`."""
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise JobError(
                f"Authentication failed for {self.address}. "
                "Set RAY_AUTH_MODE=token, and give the cluster's token in RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
            ) from None
        except OSError:
            raise JobError(f"No Ray dashboard responds at {self.address}. Its port is usually 8265.") from None
        except (RuntimeError, ValueError) as error:
            last_line = str(error).strip().splitlines()[-1]
            raise JobError(f"The request to {self.address} failed: {last_line}") from None
