"""The documentation agrees with the code: generated references, signatures, commands and links."""

import inspect
import re
import shlex
from dataclasses import MISSING, fields
from itertools import takewhile
from pathlib import Path

import pytest
import typer

import orchestrator
from docs.generate_reference import RESULT_CLASSES, generate_pages, get_key_schemas
from orchestrator.api.options import SweepOptions
from orchestrator.cli import app
from orchestrator.config.recipe import TrainConfig
from orchestrator.models.registry import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
FUNCTION_NAMES = [name for name in orchestrator.__all__ if inspect.isfunction(getattr(orchestrator, name))]
CONFIG_CLASSES = list(dict.fromkeys([TrainConfig, *MODELS.values()]))
FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SHELL_LANGUAGES = ("", "sh", "bash")


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_commands(text):
    """Return the arguments of each `orchestrator` command in the fenced shell blocks of `text`."""
    commands = []
    for language, block in FENCED_BLOCK.findall(text):
        if language not in SHELL_LANGUAGES:
            continue
        for line in block.replace("\\\n", " ").splitlines():
            for match in re.finditer(r"(?:^\s*(?:\w+=\S+ +)*|[&|;] +|-m +|-- +)orchestrator (?=(.*))", line):
                words = shlex.split(match[1], comments=True)
                commands.append(list(takewhile(lambda word: word not in ("&&", "||", "|", ";", ">", "&"), words)))
    return commands


def parse_command(arguments):
    """Parse `arguments` with the real command line, without running the command."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and arguments[0] != "--help":
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if arguments == ["--help"]:
        return
    params = command.make_context(command.name, list(arguments)).params
    if command.name == "submit":
        parse_command(params["command"])


def list_links(text):
    """Return the relative targets of the Markdown links and HTML images outside of code."""
    prose = re.sub(r"`[^`\n]*`", "", FENCED_BLOCK.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'(?:src|href)="([^"]+)"', prose)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def list_anchors(text):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.+)$", FENCED_BLOCK.sub("", text), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_documented_names(value):
    return re.findall(r"^    \*?(\w+): ", inspect.getdoc(value), re.MULTILINE)


def test_references_match_generator_output():
    for file_name, expected_text in generate_pages().items():
        assert read_page(f"docs/{file_name}") == expected_text, "run `python docs/generate_reference.py`"


@pytest.mark.parametrize("config_class", CONFIG_CLASSES)
def test_config_keys_have_descriptions(config_class):
    assert [key for key, schema in get_key_schemas(config_class).items() if not schema.get("description")] == []


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_has_args_returns_and_raises(name):
    lines = inspect.getdoc(getattr(orchestrator, name)).splitlines()
    assert [section for section in ("Args:", "Returns:", "Raises:") if section not in lines] == []


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_documents_every_parameter(name):
    function = getattr(orchestrator, name)
    documented_names = list_documented_names(function)
    if name in ("cross_domain", "submit"):
        documented_names += list_documented_names(orchestrator.sweep)
    assert set(inspect.signature(function).parameters) <= set(documented_names)


@pytest.mark.parametrize("result_class", RESULT_CLASSES)
def test_result_class_documents_every_field(result_class):
    assert list_documented_names(result_class) == [field.name for field in fields(result_class)]


@pytest.mark.parametrize(
    ("name", "omitted_options", "extra_parameters"),
    [
        ("sweep", set(), {"quiet"}),
        ("cross_domain", {"target"}, {"protocol", "quiet"}),
        ("submit", {"address"}, {"address", "install", "packages"}),  # this address is the dashboard's
    ],
)
def test_signature_matches_sweep_options(name, omitted_options, extra_parameters):
    expected_defaults = {
        field.name: inspect.Parameter.empty if field.default is MISSING else field.default
        for field in fields(SweepOptions)
        if field.name not in omitted_options
    }
    parameters = inspect.signature(getattr(orchestrator, name)).parameters
    defaults = {key: parameter.default for key, parameter in parameters.items() if key not in extra_parameters}
    assert defaults == expected_defaults


def test_list_commands_handles_chains_continuations_and_comments():
    text = "```sh\ncd x && orchestrator status a && ls\nA=1 orchestrator ui \\\n  b  # text\n```\n`orchestrator c`"
    assert list_commands(text) == [["status", "a"], ["ui", "b"]]


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("sweep joint --trails 3", "No such option"),
        ("predict model images", "Missing parameter"),
        ("submit --address URL -- sweep joint --trails 3", "No such option"),
    ],
)
def test_parse_command_rejects_invalid_arguments(command, expected_message):
    with pytest.raises(typer.TyperException, match=expected_message):
        parse_command(command.split())


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse(page, subtests):
    for arguments in list_commands(read_page(page)):
        with subtests.test(shlex.join(arguments)):
            parse_command(arguments)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    broken_links = []
    for link in list_links(read_page(page)):
        file_name, _, anchor = link.partition("#")
        path = (ROOT / page).parent / file_name if file_name else ROOT / page
        if not path.exists() or (anchor and anchor not in list_anchors(read_page(path))):
            broken_links.append(link)
    assert broken_links == []
