"""The notices of a failed MLflow sync."""

from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.tracking import tracker
from orchestrator.tracking.mlflow_database import get_store_uri


def test_failed_sync_notices_name_uri_cause_and_retry_interval(format_v1, monkeypatch, capsys):
    def raise_error(directory, spec):
        raise OSError("disk\nfailure")

    monkeypatch.setattr(tracker, "MlflowRuns", raise_error)
    monkeypatch.setattr(tracker, "SYNC_INTERVAL_SECONDS", 0.01)
    directory = ExperimentDirectory(format_v1 / "confirmed_sweep")
    tracker.sync_local_store(directory)
    uri = get_store_uri(directory.database_path)
    notices = capsys.readouterr().err
    assert notices.count(f"MLflow logging to {uri} failed (disk failure)") == 1
    assert "retried every 0.01 s" in notices
    assert f"MLflow at {uri} is not up to date (disk failure)" in notices
