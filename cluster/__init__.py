"""Ray clusters, Ray jobs and child processes."""
