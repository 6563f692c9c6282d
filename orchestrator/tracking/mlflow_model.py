"""The winner as an MLflow model. It includes this package's code, so it loads where orchestrator is not installed."""

import json
import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from orchestrator.cluster.packaging import copy_package
from orchestrator.config.custom_models import read_model_code
from orchestrator.deploy import pyfunc
from orchestrator.deploy.deployed import DeployedDetector
from orchestrator.fileio.names import MODEL_FILE
from orchestrator.inference.model_file import load_model

if TYPE_CHECKING:
    from mlflow import MlflowClient

# These must include every distribution that `orchestrator.deploy.pyfunc` imports, directly or through other modules.
REQUIREMENTS = (
    "mlflow",
    "torch",
    "numpy",
    "scipy",
    "pydantic",
    "safetensors",
    "pillow",
    "pyarrow",
    "pyyaml",
    "filelock",
    "platformdirs",
)


def save_mlflow_model(model_path: Path, destination: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    schema = Schema([TensorSpec(np.dtype(np.float32), (-1, 1, -1, -1))])  # (N, 1, H, W), for input and output
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
        weights_directory = Path(temporary_directory, "weights")
        weights_directory.mkdir()
        shutil.copyfile(model_path, weights_directory / MODEL_FILE)
        detector = load_model(model_path)
        model_name = detector.config.model.name
        # Latin-1 maps each byte to one character, so that JSON can hold binary files too.
        code = {path: source.decode("latin-1") for path, source in read_model_code(model_name).items()}
        (weights_directory / pyfunc.MODEL_CODE_FILE).write_text(json.dumps({model_name: code}))
        mlflow.pyfunc.save_model(
            str(destination),
            loader_module=pyfunc.__name__,
            data_path=str(weights_directory),
            code_paths=[str(copy_package(Path(temporary_directory)) / "orchestrator")],
            metadata=DeployedDetector(detector).describe_input(),
            signature=ModelSignature(schema, schema),
            pip_requirements=[_pin_requirement(name) for name in REQUIREMENTS],
        )


def log_model(client: MlflowClient, experiment_id: str, run_id: str, model_path: Path) -> str:
    """Log the model as an output of the run, and return its URI."""
    from mlflow.entities import LoggedModelOutput

    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        save_mlflow_model(model_path, model_directory)
        model = client.create_logged_model(experiment_id, "winner", run_id)
        client.log_model_artifacts(model.model_id, str(model_directory))
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")
    return f"models:/{model.model_id}"


def _pin_requirement(name: str) -> str:
    """Return a requirement for the installed version, without a local label such as `+cpu`, which PyPI lacks."""
    version = metadata.version(name).partition("+")[0]
    return f"{name}=={version}"
