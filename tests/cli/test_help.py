import re

import pytest
import typer

from orchestrator.cli import app
from tests.helpers import run_cli

RAW_TYPE_PATTERN = re.compile(r"<[a-z][^<>]*>")  # such as <str>, <int>, <path> and <list[str]>


def list_command_paths(command, path=()):
    """Return the words that name `command` and each command below it, hidden ones too."""
    paths = [path]
    for name, subcommand in getattr(command, "commands", {}).items():
        paths += list_command_paths(subcommand, (*path, name))
    return paths


COMMAND_PATHS = list_command_paths(typer.main.get_command(app))


def test_command_paths_include_subcommands():
    assert {(), ("sweep",), ("data", "check"), ("jobs", "stop")} <= set(COMMAND_PATHS)


def test_main_help_lists_sweep():
    assert "sweep" in run_cli("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize("path", COMMAND_PATHS, ids=lambda path: "-".join(path) or "main")
def test_help_shows_no_raw_type_or_negated_confirm_flag(path):
    process = run_cli(*path, "--help")
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(" ".join(["Usage: orchestrator", *path]))
    assert RAW_TYPE_PATTERN.findall(process.stdout) == []
    assert " / --no-confirm" not in process.stdout
