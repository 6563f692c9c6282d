"""The layers in docs/architecture.md. Imports inside functions and under `TYPE_CHECKING` count too."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORIES = ("orchestrator", "models", "search_spaces", "cluster")
# From lowest to highest. A package or top-level module imports only itself and lower layers.
LAYERS = [
    {"errors", "notices", "generators", "models", "cluster"},
    {"fileio", "durations"},
    {"data", "search_spaces", "tasks"},
    {"config", "experiment"},
    {"inference"},
    {"evaluation"},
    {"training", "search"},
    {"engine", "analysis", "deploy"},
    {"execution", "tracking", "reporting", "display"},
    {"api"},
    {"__init__"},  # the public functions
    {"cli"},
    {"__main__"},
]
LAYER_BY_PACKAGE = {package: index for index, layer in enumerate(LAYERS) for package in layer}
PACKAGES_BY_LIBRARY = {
    "typer": {"cli"},
    "rich": {"display"},
    "mlflow": {"tracking"},
    "ray": {"cluster", "execution"},
    "ray.tune": {"execution"},
    "optuna": {"search", "reporting"},
}


@cache
def find_modules():
    """Return the path of each source module by its name, in which a package's own module is `PACKAGE.__init__`."""
    modules = {}
    for directory in SOURCE_DIRECTORIES:
        for path in (ROOT / directory).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            modules[name if directory == "orchestrator" else f"orchestrator.{name}"] = path
    return modules


@cache
def list_imported_names(module):
    """Return the absolute name of everything that `module` imports: `from a import b` gives `a.b`."""
    names = []
    for node in ast.walk(ast.parse(find_modules()[module].read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{parent}.{alias.name}" for alias in node.names]
    return names


def find_defining_module(name):
    """Return the source module that is or contains `name`, or None for a name from a library."""
    while name:
        for module in (name, f"{name}.__init__"):
            if module in find_modules():
                return module
        name = name.rpartition(".")[0]
    return None


@cache
def build_import_graph():
    """Return the source modules that each source module imports."""
    return {module: set(map(find_defining_module, list_imported_names(module))) - {None} for module in find_modules()}


def get_package(module):
    return module.split(".")[1]


def list_package_imports(package):
    """Return each module of `package` with each module of another package that it imports."""
    imports = []
    for module, imported_modules in build_import_graph().items():
        if get_package(module) == package:
            imports += [(module, imported) for imported in imported_modules if get_package(imported) != package]
    return imports


def run_python(program):
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_layers_list_every_package_and_top_level_module():
    assert set(map(get_package, find_modules())) == set(LAYER_BY_PACKAGE)


@pytest.mark.parametrize("package", sorted(LAYER_BY_PACKAGE))
def test_package_imports_only_lower_layers(package):
    violations = [
        f"{module} imports {imported}"
        for module, imported in list_package_imports(package)
        if LAYER_BY_PACKAGE[get_package(imported)] >= LAYER_BY_PACKAGE[package]
    ]
    assert not violations


@pytest.mark.parametrize(("library", "expected_packages"), PACKAGES_BY_LIBRARY.items())
def test_library_is_imported_only_by_its_packages(library, expected_packages):
    packages = set()
    for module in find_modules():
        if any(f"{name}.".startswith(f"{library}.") for name in list_imported_names(module)):
            packages.add(get_package(module))
    assert packages
    assert packages <= expected_packages


@pytest.mark.parametrize(
    ("package", "forbidden_package"),
    [("search", "training"), ("experiment", "training"), ("training", "search"), ("training", "experiment")],
)
def test_training_is_independent_of_search(package, forbidden_package):
    assert forbidden_package not in {get_package(imported) for _, imported in list_package_imports(package)}


def test_specific_models_are_imported_only_within_models():
    imports = set()
    for package in LAYER_BY_PACKAGE:
        for module, imported in list_package_imports(package):
            if imported.startswith(("orchestrator.models.zoo", "orchestrator.models.s2cp")):
                imports.add((module, imported))
    assert imports == {("orchestrator.api.evaluate", "orchestrator.models.zoo.classical")}


def test_modules_have_no_import_cycle():
    try:
        TopologicalSorter(build_import_graph()).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_training_loads_no_ray_optuna_or_mlflow():
    program = (
        "import sys, orchestrator.api.train, benchmarks.gpu; print(*{'ray', 'optuna', 'mlflow'} & set(sys.modules))"
    )
    assert not run_python(program).strip()


def test_every_benchmark_can_be_imported():
    names = ", ".join(f"benchmarks.{path.stem}" for path in ROOT.glob("benchmarks/[a-z]*.py"))
    run_python(f"import {names}")
