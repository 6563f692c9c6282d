"""Adapting a user's own `nn.Module` to the interface of the built-in models."""
