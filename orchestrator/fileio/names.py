"""The names of the files that training and `predict` write. They are here so that using them imports no PyTorch."""

import re
from pathlib import Path

MODEL_FILE = "model.safetensors"
RUN_FILE = "train.json"
STATE_FILE = "state.safetensors"
DETECTIONS_FILE = "detections.csv"
OVERLAYS_DIRECTORY = "overlays"


def get_model_file_name(steps: int) -> str:
    return f"model-{steps}.safetensors"


def is_checkpoint_name(name: str) -> bool:
    return name == STATE_FILE or bool(re.fullmatch(r"model-\d+\.safetensors", name))


def get_model_path(directory: Path, steps: int) -> Path:
    return directory / get_model_file_name(steps)
