"""Finding, decoding, caching and splitting datasets of images and masks."""
