"""Write a sample dataset of 200 synthetic frames to `my-data/images` and `my-data/masks`."""

from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.data.synthetic import SPLIT_SIZES, load_synthetic_frames

OUTPUT_DIRECTORY = Path("my-data")
DOMAIN = "synthetic-sky"


def write_dataset(directory: Path) -> int:
    """Write each frame and its mask as 8-bit PNG files of the same name, and return the frame count."""
    (directory / "images").mkdir(parents=True)
    (directory / "masks").mkdir()
    frame_count = 0
    for split in SPLIT_SIZES:
        frames = load_synthetic_frames(DOMAIN, split)
        for index in range(len(frames)):
            file_name = f"{frame_count:04d}.png"
            image = np.rint(frames.get_input(index) * 255).astype(np.uint8)
            mask = frames.get_mask(index).astype(np.uint8) * 255
            Image.fromarray(image).save(directory / "images" / file_name)
            Image.fromarray(mask).save(directory / "masks" / file_name)
            frame_count += 1
    return frame_count


if __name__ == "__main__":
    if OUTPUT_DIRECTORY.exists():
        print(f"{OUTPUT_DIRECTORY} already exists, and was left unchanged.")
    else:
        print(f"Wrote {write_dataset(OUTPUT_DIRECTORY)} frames and masks to {OUTPUT_DIRECTORY}.")
