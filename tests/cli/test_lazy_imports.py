"""Commands that need no model must start quickly, so they must not import the large libraries."""

import os

from tests.helpers import draw_scene, run_cli, save_image


def list_imported_packages(*arguments):
    """Run the command, which must succeed, and return the top-level packages that it imported."""
    process = run_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert process.returncode == 0, process.stderr
    lines = [line for line in process.stderr.splitlines() if line.startswith("import time:")]
    modules = {line.rpartition("|")[2].strip() for line in lines}
    assert "orchestrator.cli" in modules
    return {module.partition(".")[0] for module in modules}


def test_help_imports_no_large_library():
    assert not list_imported_packages("--help") & {"torch", "numpy", "ray", "optuna", "mlflow"}


def test_status_does_not_import_torch(format_v1):
    assert "torch" not in list_imported_packages("status", "confirmed_sweep")


def test_score_does_not_import_torch(tmp_path):
    mask = draw_scene(0)[1]
    save_image(tmp_path / "predicted/a.png", mask)
    save_image(tmp_path / "truth/a.png", mask)
    assert "torch" not in list_imported_packages("score", tmp_path / "predicted", "--masks", tmp_path / "truth")
