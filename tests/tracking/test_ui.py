"""Authentication of `orchestrator ui`, against the real server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import psutil
import pytest
from playwright.sync_api import sync_playwright

from orchestrator.errors import InputError
from orchestrator.fileio.locks import lock_directory
from orchestrator.tracking.mlflow_database import prepare_database
from orchestrator.tracking.mlflow_ui import serve_ui
from tests.helpers import wait_until
from tests.servers import run_ui_server

pytestmark = pytest.mark.slow
GET_EXPERIMENT = "/api/2.0/mlflow/experiments/get?experiment_id=0"
SET_TAG = "/ajax-api/2.0/mlflow/experiments/set-experiment-tag"
LOOPBACK_ONLY_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
ROUTES = [
    ("GET", "/"),
    ("GET", "/health"),
    ("GET", "/version"),
    ("GET", "/static-files/favicon.ico"),
    ("GET", GET_EXPERIMENT),
    ("GET", "/get-artifact?run_id=0&path=report.html"),
    ("GET", "/api/2.0/mlflow-artifacts/artifacts"),
    ("GET", "/no-such-route"),
    ("HEAD", "/"),
    ("OPTIONS", GET_EXPERIMENT),
    ("POST", SET_TAG),
    ("POST", "/api/2.0/mlflow/runs/delete"),
    ("POST", "/graphql"),
    ("POST", "/v1/traces"),
]


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_v1")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format_v1.tar.xz", directory)
    return directory / "confirmed_sweep"


@pytest.fixture(scope="module")
def server(sweep_directory):
    with run_ui_server(sweep_directory) as server:
        yield server


@pytest.fixture(scope="module")
def cookie(server):
    [morsel] = SimpleCookie(send_request(server, "GET", f"/?token={server.token}").headers["Set-Cookie"]).values()
    return morsel


def send_request(server, method, path, headers=None, body=None):
    with closing(HTTPConnection(urlsplit(server.origin).netloc, timeout=60)) as connection:
        content = json.dumps(body) if body else None
        connection.request(method, path, content, {"Content-Type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, body=response.read())


def list_processes(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_requires_the_token(server, method, path):
    assert send_request(server, method, path).status == 401


@pytest.mark.parametrize("template", ["", "0", "é", "{token:.63}", "{token}0"])
def test_wrong_credential_is_rejected(server, cookie, template):
    value = template.format(token=server.token)
    responses = [
        send_request(server, "GET", "/", {"Authorization": f"Bearer {value}"}),
        send_request(server, "GET", "/", {"Cookie": f"{cookie.key}={value}"}),
        send_request(server, "GET", f"/?token={quote(value)}"),
    ]
    assert [(response.status, response.headers["Set-Cookie"]) for response in responses] == [(401, None)] * 3


def test_cookie_is_http_only_same_site_and_named_by_port(server, cookie):
    assert cookie["httponly"]
    assert cookie["samesite"] == "Strict"
    assert cookie.key.endswith(str(urlsplit(server.origin).port))
    assert server.token not in cookie.value


def test_cookie_authorizes_a_write_from_the_same_origin(server, cookie):
    headers = {"Cookie": f"{cookie.key}={cookie.value}", "Origin": server.origin, "Sec-Fetch-Site": "same-origin"}
    tag = {"key": "same_origin", "value": "yes"}
    assert send_request(server, "POST", SET_TAG, headers, {"experiment_id": "0", **tag}).status == 200
    assert tag in json.loads(send_request(server, "GET", GET_EXPERIMENT, headers).body)["experiment"]["tags"]


@pytest.mark.parametrize(
    "header",
    [
        {"Origin": "http://localhost:8888"},
        {"Origin": "http://127.0.0.1:8888"},
        {"Origin": "null"},
        {"Origin": "http://["},
        {"Referer": "http://127.0.0.1:8888/page"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_cookie_is_rejected_from_another_origin(server, cookie, header):
    headers = {"Cookie": f"{cookie.key}={cookie.value}", **header}
    tag = {"experiment_id": "0", "key": "other_origin", "value": "yes"}
    assert send_request(server, "POST", SET_TAG, headers, tag).status == 403
    assert send_request(server, "GET", GET_EXPERIMENT, headers).status == 403


def test_mlflow_client_authenticates_with_its_token_variable(server):
    program = "import mlflow; print(len(mlflow.MlflowClient().search_runs(['0'])))"
    environment = os.environ | {"MLFLOW_TRACKING_URI": server.origin, "MLFLOW_TRACKING_TOKEN": server.token}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"18"


def test_server_listens_on_one_loopback_socket(server):
    addresses = [
        connection.laddr
        for process in list_processes(server)
        for connection in process.net_connections("all")
        if connection.laddr and not connection.raddr
    ]
    assert addresses == [("127.0.0.1", urlsplit(server.origin).port)]


def test_token_is_in_no_command_line_environment_or_file(server, sweep_directory):
    assert send_request(server, "GET", f"/no-such-route?token={server.token}").status == 404
    assert send_request(server, "GET", f"/api/2.0/mlflow/runs/get?run_id=0&token={server.token}").status == 404
    processes = list_processes(server)
    for process in processes:
        assert server.token not in f"{process.cmdline()} {process.environ()}"
    paths = [*sweep_directory.rglob("*"), *Path(processes[-1].cwd()).rglob("*")]
    assert sweep_directory / "ui.log" in paths
    assert not [path for path in paths if path.is_file() and server.token.encode() in path.read_bytes()]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_link_opens_the_runs_table_and_the_token_leaves_the_address_bar(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=LOOPBACK_ONLY_FLAGS)
        page = browser.new_page(viewport={"width": 1500, "height": 800})
        rejected_urls = []
        page.set_default_timeout(60_000)

        def record_rejection(response):
            if response.status in (401, 403):
                rejected_urls.append(response.url)

        page.on("response", record_rejection)
        page.goto(server.link)
        page.locator(".ag-pinned-left-cols-container [row-index='3']").wait_for()
        page.get_by_text("val_iou").first.wait_for(state="attached")
        assert server.token not in page.url
        page.reload()
        page.locator(".ag-pinned-left-cols-container [row-index='3']").wait_for()
        assert rejected_urls == []


def test_locked_directory_is_served_with_a_new_token_until_the_command_is_killed(server, format_v1):
    directory = format_v1 / "interrupted_sweep"
    prepare_database(directory / "mlflow.db")
    with lock_directory(directory), run_ui_server(directory) as other_server:
        assert send_request(other_server, "GET", f"{GET_EXPERIMENT}&token={other_server.token}").status == 200
        assert send_request(other_server, "GET", f"{GET_EXPERIMENT}&token={server.token}").status == 401
        child = list_processes(other_server)[-1]
        other_server.process.kill()
        wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, timeout_seconds=20)


def test_port_in_use_is_an_input_error(sweep_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(InputError, match="is in use"):
        serve_ui(sweep_directory, listener.getsockname()[1], print)
