"""The rule that maps a frame's stored values to a model's input. It is part of the model."""

from enum import StrEnum

import numpy as np


class Normalization(StrEnum):
    """Frames deeper than 8 bits are always stretched. The values are stored in models and in the exports' metadata."""

    UNIT_OR_STRETCH = "unit_or_stretch"  # 8-bit frames are divided by 255
    STRETCH = "stretch"  # for a model whose training frames were all deeper than 8 bits

    def normalize_frame(self, pixels: np.ndarray) -> np.ndarray:
        """Return the float32 input, shape (H, W), for the values that `read_frame` returns."""
        if pixels.dtype == np.uint8 and self is Normalization.UNIT_OR_STRETCH:
            return pixels.astype(np.float32) / 255
        import torch  # here, so that 8-bit datasets are read without loading PyTorch

        from orchestrator.data.stretch import stretch_frames

        values = pixels.astype(np.promote_types(pixels.dtype, np.float32))  # float64 where float32 would round
        return stretch_frames(torch.from_numpy(values)[None, None])[0, 0].float().numpy()
