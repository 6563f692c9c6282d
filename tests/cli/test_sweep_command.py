import os
import re
import shutil
import signal
import subprocess
import uuid

import psutil
import pytest

from orchestrator import status
from orchestrator.experiment.journal import Journal
from tests.helpers import COMMAND, TINY_OPTIONS, run_cli, wait_until


def build_sweep_arguments(data, out, trials, steps):
    options = ["--data", data, "--out", out, "--trials", trials, "--set", f"train.steps={steps}", *TINY_OPTIONS]
    return ["sweep", "erf_schedule", "--no-confirm", *map(str, options)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_results(journal):
    journal.read_new_events()
    return [result for trial in journal.state.trials for result in trial.results]


def list_listening_addresses(processes):
    pids = {process.pid for process in processes}
    return [
        connection.laddr.ip
        for connection in psutil.net_connections()
        if connection.status == "LISTEN" and connection.pid in pids
    ]


def assert_loopback_only(addresses):
    assert addresses
    assert {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}


def assert_signal_stops_sweep(arguments, journal, signal_number):
    """Run the sweep until it has a new result. The signal must then stop it and its descendants within 10 s."""
    output_directory = journal.path.parent
    result_count = len(read_results(journal))
    with psutil.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: len(read_results(journal)) > result_count)
        assert status(output_directory).state == "running"
        descendants = sweep.children(recursive=True)
        listening_addresses = list_listening_addresses(descendants)
        sweep.send_signal(signal_number)
        assert "Traceback" not in sweep.communicate(timeout=10)[1]
    assert sweep.returncode == 130
    assert_loopback_only(listening_addresses)
    wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=5)
    assert status(output_directory).state == "interrupted"


def test_sweep_resumes_after_sigint_and_sigterm(tiny_dataset, tmp_path, tmp_path_factory):
    arguments = build_sweep_arguments(tiny_dataset, tmp_path, trials=12, steps=540)
    journal = Journal(tmp_path / "record.jsonl")
    state = journal.state
    assert_signal_stops_sweep(arguments, journal, signal.SIGINT)
    assert_signal_stops_sweep(arguments, journal, signal.SIGTERM)

    earlier_results = read_results(journal)
    other_arguments = build_sweep_arguments(tiny_dataset, tmp_path_factory.mktemp("other"), trials=1, steps=3)
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: read_results(journal) and not state.end)
        sweep.send_signal(signal.SIGSTOP)  # so it keeps its lock, however long the next two commands take
        try:
            assert "in use by another run" in run_cli(*arguments).stderr
            assert run_cli(*other_arguments).returncode == 0
        finally:
            sweep.send_signal(signal.SIGCONT)
        assert "has run all its trials" in sweep.communicate()[0]
    results = read_results(journal)
    assert all(result in results for result in earlier_results)
    assert len(state.trials) == 12
    assert all(len(trial.results) == len({result.steps for result in trial.results}) for trial in state.trials)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_sweep_is_isolated_from_network_home_and_user_modules(tiny_dataset, tmp_path):
    for name in ("models", "cluster", "search_spaces"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise RuntimeError('the wrong package')")
    home = tmp_path / uuid.uuid4().hex
    home.mkdir()
    tracer = ["strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    command = [*tracer, *COMMAND, *build_sweep_arguments(tiny_dataset, "out", trials=2, steps=9)]
    # strace waits for every descendant, so this also shows that none keeps running.
    subprocess.run(
        command,
        cwd=tmp_path,
        check=True,
        timeout=300,
        env=os.environ | {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path)},
    )
    trace = (tmp_path / "trace").read_text()
    assert_loopback_only(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert not list(home.iterdir())
