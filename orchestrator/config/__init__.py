"""The config and the search space: their keys, defaults and validation."""
