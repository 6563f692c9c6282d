"""The stored state of a sweep: its spec, its journal, and the ranking of its trials."""
