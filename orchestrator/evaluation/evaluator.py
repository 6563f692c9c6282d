"""Scoring a detector on whole frames."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import batched, groupby

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.data.device_frames import DeviceFrames, load_device_frames
from orchestrator.data.frames import Frames
from orchestrator.data.masks import IGNORED, TARGET
from orchestrator.evaluation.metrics import MetricAccumulator, Scores
from orchestrator.generators import run_generator
from orchestrator.inference.predictor import compute_batch_logits, get_batch_size, get_device


class PeakIoUAccumulator:
    """The IoU at the best threshold. Early in training, a model ranks pixels well before its confidence is right."""

    MAX_LOGIT = 8.0
    LOGIT_STEP = 0.125
    MIN_IOU = 0.01  # marking every pixel already gives some intersection

    def __init__(self, device: torch.device) -> None:
        # The pixel counts of background, targets and ignored pixels, from the highest logits to the lowest.
        self.counts = torch.zeros(3, int(2 * self.MAX_LOGIT / self.LOGIT_STEP) + 1, dtype=torch.long, device=device)

    def update_counts(self, logits: Tensor, labels: Tensor) -> None:
        bins = ((self.MAX_LOGIT - logits.clamp(-self.MAX_LOGIT, self.MAX_LOGIT)) / self.LOGIT_STEP).long()
        bins += labels.long() * self.counts.shape[1]
        self.counts += bins.flatten().bincount(minlength=self.counts.numel()).view_as(self.counts)

    def compute_peak_iou(self) -> float:
        counts = self.counts.cpu().numpy().cumsum(axis=1)
        intersections = counts[TARGET]
        false_positives = counts.sum(axis=0) - intersections - counts[IGNORED]
        peak = float((intersections / np.maximum(false_positives + intersections[-1], 1)).max())
        return peak if peak >= self.MIN_IOU else 0.0


def sample_frames(frames: Frames, fraction: float) -> Frames:
    """Return a fixed `fraction` of the frames, stratified by target area, with at least one target among them."""
    if fraction >= 1:
        return frames
    targets = frames.get_points("targets")
    areas = np.bincount(targets[:, 0].astype(int), targets[:, 3], minlength=len(frames))
    order = np.argsort(areas, kind="stable")
    count = max(1, round(fraction * len(frames)))
    indices = order[((np.arange(count) + 0.5) * len(frames) / count).astype(int)]
    if not areas[indices[-1]]:
        indices[-1] = order[-1]
    return frames.select_rows(sorted(indices))


def evaluate_detector(
    detector: nn.Module, domains: Sequence[Frames], on_frames: Callable[[int], None] = lambda count: None
) -> Scores:
    """Return the metrics over all frames together, and `latency` in seconds per frame."""
    return run_generator(iter_evaluation(detector, load_device_frames(domains, get_device(detector))), on_frames)


def iter_evaluation(
    detector: nn.Module, domains: Sequence[DeviceFrames], peak_iou: PeakIoUAccumulator | None = None
) -> Generator[int, None, Scores]:
    """Yield the frame count after each batch, and return as `evaluate_detector` does.

    Only the Boolean masks go to the host, where Pd and Fa need their connected components.
    """
    device = get_device(detector)
    accumulator, seconds = MetricAccumulator(), 0.0
    for domain in domains:
        for indices in _iter_batches(domain.frames, device):
            start_time = time.perf_counter()
            images, labels = zip(*map(domain.get_frame, indices), strict=True)
            logits = compute_batch_logits(detector, torch.stack(images).to(device))
            seconds += time.perf_counter() - start_time
            if peak_iou:
                peak_iou.update_counts(logits, torch.stack(labels).to(device))
            for index, mask in zip(indices, (logits[:, 0] > 0).cpu().numpy(), strict=True):
                accumulator.update_counts(mask, domain.frames.get_mask(index), domain.frames.get_ignored(index))
            yield accumulator.frames
    return accumulator.compute_metrics() | {"latency": seconds / accumulator.frames}


def _iter_batches(frames: Frames, device: torch.device) -> Iterator[tuple[int, ...]]:
    for shape, indices in groupby(range(len(frames)), key=frames.get_shape):
        yield from batched(indices, get_batch_size(shape, device))  # noqa: B911
