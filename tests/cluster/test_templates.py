import json
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
import typer
import yaml

from orchestrator.cli import app
from orchestrator.cli.sweep_commands import build_sweep_options

ROOT = Path(__file__).parents[2]
TEMPLATES = ROOT / "cluster/templates"


def test_vm_launcher_matches_ray_schema():
    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_bytes())
    jsonschema.validate(yaml.safe_load((TEMPLATES / "vm-launcher.yaml").read_bytes()), schema)


def read_ray_job_spec():
    return yaml.safe_load((TEMPLATES / "kuberay.yaml").read_bytes())["spec"]


def test_kuberay_entrypoint_is_valid_sweep_command():
    arguments = shlex.split(read_ray_job_spec()["entrypoint"])[2:]
    sweep_command = typer.main.get_command(app).commands["sweep"]
    build_sweep_options(sweep_command.make_context("sweep", arguments).params).validate_values()


def test_autoscaler_reads_kuberay_worker_group():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    job = read_ray_job_spec()
    cluster = {"metadata": {"name": "sweep", "namespace": "default"}, "spec": job["rayClusterSpec"]}
    workers = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]["gpu"]
    assert (workers["max_workers"], workers["resources"]["GPU"], workers["resources"]["CPU"]) == (4, 1, 4)


def test_dockerfile_copies_every_package_of_wheel():
    lines = (TEMPLATES / "Dockerfile").read_text().splitlines()
    copied_names = {line.split()[1] for line in lines if line.startswith("COPY")}
    assert copied_names == {"pyproject.toml", "orchestrator", "models", "search_spaces", "cluster"}
    assert all((ROOT / name).exists() for name in copied_names)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", TEMPLATES / "sweep.sbatch", TEMPLATES / "mlflow-server.sh"], check=True)
