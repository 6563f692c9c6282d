"""Measuring statistics on whole frames, for a model that was trained on crops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orchestrator.data.device_frames import DeviceFrames
from orchestrator.inference.detector import Detector
from orchestrator.training.batch_sampler import get_sample_index

MAX_FRAME_SIZE = 256


@torch.no_grad()
def calibrate_on_frames(detector: Detector, domains: Sequence[DeviceFrames], seed: int) -> None:
    """Replace the statistics of the modules that the model's config lists, and leave `detector` in evaluation mode."""
    model = detector.config.model
    modules = model.list_frame_statistics(detector.network)
    device = next(detector.parameters()).device
    detector.eval()
    for batch_index in range(model.get_calibration_frame_count()):
        images = []
        for offset in range(len(domains)):
            domain_index, index = get_sample_index(domains, batch_index * len(domains) + offset, seed)
            images.append(domains[domain_index].get_frame(index)[0].to(device))
        height = min(MAX_FRAME_SIZE, *(image.shape[1] for image in images))
        width = min(MAX_FRAME_SIZE, *(image.shape[2] for image in images))
        for module in modules:
            module.train()
            module.momentum = 1 / (batch_index + 1)  # type: ignore[assignment]
        detector(torch.stack([_crop_center(image, height, width) for image in images]))
    detector.eval()


def _crop_center(image: Tensor, height: int, width: int) -> Tensor:
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    return image[:, top : top + height, left : left + width]
