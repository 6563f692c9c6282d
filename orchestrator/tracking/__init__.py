"""MLflow runs, Parquet tables and the Optuna study, all derived from the journal."""
