"""Saving and loading a trained model."""

from pathlib import Path

import numpy as np
import torch

from orchestrator.config.schema import resolve_config
from orchestrator.data.normalization import Normalization
from orchestrator.data.provenance import KnownDataset, Provenance
from orchestrator.data.signatures import SIGNATURE_DTYPE
from orchestrator.fileio.migrations import MODEL_MIGRATIONS
from orchestrator.fileio.tensor_file import DamagedFileError, read_tensors, write_tensors
from orchestrator.inference.detector import Detector

_SIGNATURES = "signatures."


def save_model(path: Path, detector: Detector, steps: int, provenance: Provenance) -> None:
    header = {
        "config": detector.config.freeze_measurements().to_flat(),
        "domains": detector.domains,
        "steps": steps,
        "normalization": detector.normalization,
        "data_version": provenance.data_version,
        "datasets": provenance.datasets,
    }
    signatures = {
        _SIGNATURES + split: torch.from_numpy(values.view(np.uint8)) for split, values in provenance.signatures.items()
    }
    write_tensors(path, "model", detector.state_dict() | signatures, header)


def load_model(path: Path) -> Detector:
    """Return the model on the CPU, in evaluation mode."""
    tensors, header = read_tensors(path, "model", MODEL_MIGRATIONS)
    try:
        detector = Detector(resolve_config(header["config"]), header["domains"], Normalization(header["normalization"]))
        detector.load_state_dict({name: tensor for name, tensor in tensors.items() if not name.startswith(_SIGNATURES)})
    except (KeyError, TypeError, RuntimeError) as error:
        raise DamagedFileError(path, error) from error
    return detector.eval()


def read_model_steps(path: Path) -> int:
    return read_tensors(path, "model", MODEL_MIGRATIONS)[1]["steps"]


def load_provenance(path: Path) -> Provenance:
    tensors, header = read_tensors(path, "model", MODEL_MIGRATIONS)
    signatures = {
        name.removeprefix(_SIGNATURES): tensors[name].numpy().view(SIGNATURE_DTYPE)
        for name in sorted(tensors)
        if name.startswith(_SIGNATURES)
    }
    return Provenance(header["data_version"], [KnownDataset(*known) for known in header["datasets"]], signatures)
