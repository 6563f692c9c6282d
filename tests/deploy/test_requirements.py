"""The MLflow model lists every package that its loader imports."""

import subprocess
import sys
from importlib.metadata import packages_distributions

from orchestrator.tracking.mlflow_model import REQUIREMENTS

PRINT_IMPORTS = """
import builtins

import_module = builtins.__import__

def print_and_import(name, globals=None, locals=None, fromlist=(), level=0):
    if level == 0 and (globals or {}).get("__name__", "").startswith("orchestrator"):
        print(name.partition(".")[0])
    return import_module(name, globals, locals, fromlist, level)

builtins.__import__ = print_and_import
import orchestrator.deploy.pyfunc
"""


def test_loader_imports_only_listed_requirements():
    output = subprocess.check_output([sys.executable, "-c", PRINT_IMPORTS], text=True)
    module_names = set(output.split()) - sys.stdlib_module_names - {"orchestrator"}
    distributions = packages_distributions()
    imported_names = {name.lower() for module_name in module_names for name in distributions[module_name]}
    assert "torch" in imported_names
    assert imported_names <= set(REQUIREMENTS)
