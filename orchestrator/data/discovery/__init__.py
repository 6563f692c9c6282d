"""Finding a dataset's images, masks and split lists on disk."""
