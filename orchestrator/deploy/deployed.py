"""The module that the exports and the MLflow model wrap. Exported files contain this module's path."""

import torch
from torch import Tensor, nn

from orchestrator.data.normalization import Normalization
from orchestrator.data.stretch import stretch_frames
from orchestrator.inference.detector import Detector

# A tensor has no bit depth. A frame with a larger magnitude than this holds raw values, and not 8-bit ones over 255.
MAX_UNIT_MAGNITUDE = 2.0


class DeployedDetector(nn.Module):
    """A detector together with the normalization that `predict` applies."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def describe_input(self) -> dict[str, str]:
        """Return the metadata that every exported format stores."""
        return {"normalization": self.detector.normalization.value}

    def forward(self, frames: Tensor) -> Tensor:
        """Return the probabilities (N, 1, H, W) for frames (N, 1, H, W) that are not yet normalized."""
        inputs = stretch_frames(frames)
        if self.detector.normalization is Normalization.UNIT_OR_STRETCH:
            is_raw = frames.abs().amax(dim=(2, 3), keepdim=True) > MAX_UNIT_MAGNITUDE
            inputs = torch.where(is_raw, inputs, frames)
        return self.detector(inputs).sigmoid()
