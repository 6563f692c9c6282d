"""The public functions. This is the only package that wires the others together."""
