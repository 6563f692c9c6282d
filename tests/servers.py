"""Context managers that run real servers on loopback."""

import re
import signal
import socket
import subprocess
import tempfile
import threading
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

from orchestrator.cluster.subprocesses import start_child_process
from orchestrator.tracking.mlflow_database import get_store_uri
from tests.helpers import COMMAND, wait_until

SECRET = "a-secret-that-must-not-be-stored"
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_responding(url):
    try:
        return fetch(url, timeout=5).status == 200
    except OSError:
        return False


@contextmanager
def _run_server(arguments, url):
    with tempfile.TemporaryFile() as log, start_child_process(arguments, log) as process:
        threading.Thread(target=process.stdout.read, daemon=True).start()  # a full pipe would block the server
        wait_until(lambda: _is_responding(url))
        yield


@contextmanager
def run_mlflow_server(directory, port):
    store_options = [
        "--backend-store-uri",
        get_store_uri(directory / "server.db"),
        "--artifacts-destination",
        str(directory / "served"),
    ]
    server_options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with _run_server(["-m", "mlflow", "server", *server_options, *store_options], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_s3_server():
    """Run an S3 server with the bucket `sweeps`. Yield the variables that restrict a process to this endpoint."""
    port = get_free_port()
    url = f"http://127.0.0.1:{port}"
    with _run_server(["-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], url):
        fetch(urllib.request.Request(f"{url}/sweeps", method="PUT"))
        credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
        yield credentials | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def run_ui_server(sweep_directory):
    """Run `orchestrator ui`. Yield its process, and the link that it printed with that link's origin and token."""
    command = [*COMMAND, "ui", sweep_directory, "--port", str(get_free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            match = re.search(r"(http://127\.0\.0\.1:\d+)/\?token=(\w+)\S+", process.stdout.readline())
            assert match, "`orchestrator ui` printed no link"
            yield SimpleNamespace(process=process, link=match[0], origin=match[1], token=match[2])
        finally:
            process.send_signal(signal.SIGINT)
