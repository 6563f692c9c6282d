"""The loader of MLflow models. Saved models refer to this module and to `_load_pyfunc` by name."""

import json
from pathlib import Path

import numpy as np
import torch

from orchestrator.config.custom_models import install_model_code
from orchestrator.deploy.deployed import DeployedDetector
from orchestrator.fileio.names import MODEL_FILE
from orchestrator.inference.model_file import load_model

MODEL_CODE_FILE = "network.json"


class _Predictor:
    def __init__(self, directory: Path) -> None:
        for name, code in json.loads((directory / MODEL_CODE_FILE).read_bytes()).items():
            install_model_code(name, {path: source.encode("latin-1") for path, source in code.items()})
        self.deployed = DeployedDetector(load_model(directory / MODEL_FILE)).eval()

    @torch.inference_mode()
    def predict(self, model_input: np.ndarray) -> np.ndarray:
        """Return the probabilities (N, 1, H, W) for float32 frames (N, 1, H, W)."""
        return self.deployed(torch.tensor(model_input)).numpy()


def _load_pyfunc(data_path: str) -> _Predictor:
    return _Predictor(Path(data_path))
