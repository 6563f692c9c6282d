"""The Ray Tune adapter. It runs the tasks of a `Coordinator` and makes no search decision."""
