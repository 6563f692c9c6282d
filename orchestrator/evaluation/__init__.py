"""The metrics, and computing them for a detector or for saved masks."""
