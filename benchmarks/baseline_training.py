"""The baseline training loop: a DataLoader and eager training on whole frames, with the product's model and metrics."""

import random
import time

import torch
from torch.utils.data import DataLoader, Dataset

from orchestrator.evaluation.metrics import MetricAccumulator
from orchestrator.inference.tensors import to_tensor
from orchestrator.models.losses import LossWeights, compute_detection_loss
from orchestrator.models.zoo.rfonet import RFONetConfig

# The best pair of `python -m benchmarks.time_to_iou --tune`.
BATCH_SIZE = 2
LEARNING_RATE = 2e-3
LOSS_WEIGHTS = LossWeights(sparsity=0.0, bce=10.0, false_alarm=1.0)
POLY_POWER = 0.9
# The baseline always flips its frames, as is usual in this field, so the product does too where scores are compared.
FLIP_OVERRIDES = {"train.flips": "always"}


class WholeFrameDataset(Dataset):
    """The frames are already decoded, so the baseline spends no time on reading files."""

    def __init__(self, frames, use_flips):
        self.frames = frames
        self.use_flips = use_flips

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, index):
        """Return an image and its mask, both float32 of shape (1, H, W)."""
        image = to_tensor(self.frames.get_input(index))
        mask = torch.tensor(self.frames.get_mask(index), dtype=torch.float32)[None]
        flipped_axes = [axis for axis in (1, 2) if self.use_flips and random.random() < 0.5]
        return image.flip(flipped_axes), mask.flip(flipped_axes)


class BaselineTrainer:
    """Trains an RFONet with Adam in float32. `model_values` are fields of `RFONetConfig`."""

    def __init__(self, model_values, frames, seed, batch_size=BATCH_SIZE, learning_rate=LEARNING_RATE, device="cpu"):
        torch.manual_seed(seed)
        random.seed(seed)
        self.device = device
        self.learning_rate = learning_rate
        self.network = RFONetConfig(**model_values).build_model().to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), learning_rate)
        self.loader = DataLoader(WholeFrameDataset(frames, use_flips=True), batch_size, shuffle=True, drop_last=True)
        self.batches = self._iter_batches()

    def step(self, progress=0.0):
        """Train on one batch, at `progress` from 0 to 1 of the decay. The loss stays on the device, as in `Trainer`."""
        self.optimizer.param_groups[0]["lr"] = self.learning_rate * (1 - progress) ** POLY_POWER
        images, masks = next(self.batches)
        logits = self.network.train()(images.to(self.device))
        loss = compute_detection_loss(logits, masks.to(self.device), LOSS_WEIGHTS)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def train_for_seconds(self, seconds):
        """Decay the learning rate over `seconds` of training, and return the step count."""
        start_time, step_count = time.perf_counter(), 0
        while (progress := (time.perf_counter() - start_time) / seconds) < 1:
            self.step(progress)
            step_count += 1
        return step_count

    @torch.no_grad()
    def compute_metrics(self, frames):
        accumulator = MetricAccumulator()
        for image, mask in DataLoader(WholeFrameDataset(frames, use_flips=False)):
            logits = self.network.eval()(image.to(self.device))
            accumulator.update_counts(logits[0, 0].cpu().numpy() > 0, mask[0, 0].numpy() > 0)
        return accumulator.compute_metrics()

    def _iter_batches(self):
        while True:
            yield from self.loader
