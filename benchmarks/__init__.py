"""Benchmarks of speed and memory. docs/benchmarks.md has their figures, and says what each one compares."""
