"""Running many tasks at once on one device. This package uses no Ray, Optuna or MLflow."""
