"""Function names consist of a verb and a noun. CONTRIBUTING.md has the rule."""

import ast
from pathlib import Path

import pytest

import orchestrator

ROOT = Path(__file__).parents[1]
MAX_VIOLATION_FRACTION = 0.05
VERBS = """
    accepts access acquire add advance allocate allows append apply assert assign attach average balance begin bind
    build cache calibrate call can cancel capture check choose clamp classify clean clear clip close collect combine
    compare compile compute configure connect contains convert copy correlate corrupt count create crop decode delete
    describe detect disable download draw drop edit encode enqueue enter escape estimate evaluate evict exclude
    execute exit expand export extend extract fetch fill filter find finish fit fits fix flatten flip follow format
    freeze from generate get group handle has hash hold import index infer initialize inspect install interrupt invert
    is isolate iter iterate join kill launch link list load lock log make map mark match matches measure merge migrate
    mine mix move must needs normalize open orient orthogonalize overwrite pad pair parse pin plan plot poll pool pop
    predict prepare print process profile project promote publish pull raise rank read rebuild receive record recover
    reduce refresh register reject release reload remove rename render renew replace replay report require requires
    rescale reset resize resolve restart restore restrict resume rewrite round run sample save scale score search
    select send serialize serve set share shorten should show shuffle simulate skip sort split stage start stop store
    stretch submit subtract suggest summarize sync synchronize take tile time to trace track train translate truncate
    try tune unflatten uninstall unpool update upgrade upload upsample use uses validate verify wait walk widen wrap
    write
""".split()  # noqa: SIM905
# Names that Python, a library, or this project's command line requires.
CONVENTIONAL_NAMES = {
    *("main", "forward", "backward", "state_dict", "step", "setup", "cleanup", "suggest", "save", "restore", "run"),
    *("predict", "before_trial", "_apply", "ui", "spaces", *orchestrator.__all__),
}
NOUN_DECORATORS = {"property", "cached_property", "fixture"}


def list_functions(directories):
    """Return the location and name of each function that the rule applies to."""
    functions = []
    for path in sorted(path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            decorators = {ast.unparse(item).partition("(")[0].rpartition(".")[2] for item in node.decorator_list}
            is_hook = node.name.startswith(("__", "on_", "test_", "pytest_"))
            if not is_hook and node.name not in CONVENTIONAL_NAMES and not decorators & NOUN_DECORATORS:
                functions.append((f"{path.relative_to(ROOT)}:{node.lineno}", node.name))
    return functions


def has_verb_and_noun(name):
    first_word, *other_words = name.strip("_").split("_")
    return first_word in VERBS and bool(other_words)


@pytest.mark.parametrize(
    "directories", [("orchestrator", "models", "search_spaces", "cluster"), ("tests", "benchmarks", "examples")]
)
def test_function_names_have_verb_and_noun(directories):
    functions = list_functions(directories)
    violations = [f"{location} {name}" for location, name in functions if not has_verb_and_noun(name)]
    assert len(violations) < MAX_VIOLATION_FRACTION * len(functions), "\n".join(violations)
