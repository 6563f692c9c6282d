"""The built-in models, one file per paper."""
