"""The Parquet tables of trials, training curves and replicates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.analysis.summary import build_trial_row, get_score_columns
from orchestrator.evaluation.metrics import METRICS
from orchestrator.experiment.objectives import PEAK_IOU
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.fileio.atomic import write_atomically

TRIALS_FILE = "trials.parquet"
CURVES_FILE = "curves.parquet"
REPLICATES_FILE = "repeats.parquet"
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_VAL_COLUMNS = {f"val_{name}": pa.float64() for name in (*METRICS, PEAK_IOU)} | {"val_frames": pa.int64()}


def write_tables(
    directory: Path, spec: Spec, trials: list[Trial], replicates: list[Trial], run_ids: Mapping[int, str]
) -> list[Path]:
    """Write the three tables and return their paths. `run_ids` has the MLflow run ID by trial number."""
    _write_trials(directory / TRIALS_FILE, spec, trials, run_ids)
    _write_curves(directory / CURVES_FILE, trials)
    _write_replicates(directory / REPLICATES_FILE, spec, replicates)
    return [directory / name for name in (TRIALS_FILE, CURVES_FILE, REPLICATES_FILE)]


def read_run_ids(directory: Path) -> dict[int, str] | None:
    """Return each trial's MLflow run ID from the trials table, or None if that is missing or damaged."""
    try:
        rows = pq.read_table(directory / TRIALS_FILE, columns=["trial", "mlflow_run_id"]).to_pylist()
    except OSError, ValueError, pa.ArrowException:
        return None
    return {row["trial"]: row["mlflow_run_id"] for row in rows if row["mlflow_run_id"]}


def build_curve_rows(trial: Trial) -> list[dict[str, Any]]:
    """Return a row for each logged step, with the mean loss since the previous row and any validation scores."""
    rows: list[dict[str, Any]] = []
    for result in trial.results:
        losses = dict(result.losses)
        scores = {name: value for name, value in get_score_columns(result.scores).items() if name in _VAL_COLUMNS}
        rows += [{"step": step, "loss": loss} for step, loss in losses.items() if step != result.steps]
        rows.append(
            {
                "step": result.steps,
                "loss": losses.get(result.steps),
                **scores,
                "val_frames": result.frame_count,
                "seconds": result.seconds,
            }
        )
    return rows


def _build_trial_columns(spec: Spec) -> dict[str, pa.DataType]:
    return {
        "trial": pa.int64(),
        "state": pa.string(),
        "steps": pa.int64(),
        "seconds": pa.float64(),
        **_VAL_COLUMNS,
        "params": pa.int64(),
        "macs": pa.int64(),
        "latency": pa.float64(),
        "mlflow_run_id": pa.string(),
        **{key: _ARROW_TYPES[type(spec.base_values[key])] for key in spec.search.parameters},
        "rank_on": pa.string(),
        "error": pa.string(),
    }


def _write_trials(path: Path, spec: Spec, trials: list[Trial], run_ids: Mapping[int, str]) -> None:
    rows = [build_trial_row(trial, spec) | {"mlflow_run_id": run_ids.get(trial.number)} for trial in trials]
    _write_table(path, rows, _build_trial_columns(spec))


def _write_curves(path: Path, trials: list[Trial]) -> None:
    columns = {"trial": pa.int64(), "step": pa.int64(), "loss": pa.float64(), **_VAL_COLUMNS, "seconds": pa.float64()}
    rows = [{"trial": trial.number, **row} for trial in trials for row in build_curve_rows(trial)]
    _write_table(path, rows, columns)


def _write_replicates(path: Path, spec: Spec, replicates: list[Trial]) -> None:
    columns = {"repeat": pa.int64(), "stage": pa.string(), "seed": pa.int64()} | _build_trial_columns(spec)
    del columns["trial"], columns["mlflow_run_id"]
    columns |= {f"test_{name}": pa.float64() for name in METRICS}
    rows = []
    for replicate in replicates:
        if not replicate.has_outcome:
            continue
        row = build_trial_row(replicate, spec)
        row |= {"repeat": replicate.number, "stage": replicate.stage, "seed": replicate.seed}
        if replicate.test_result:
            row |= {f"test_{name}": replicate.test_result.scores[name] for name in METRICS}
        rows.append(row)
    _write_table(path, rows, columns)


def _write_table(path: Path, rows: list[dict[str, Any]], columns: dict[str, pa.DataType]) -> None:
    with write_atomically(path) as temporary_path:
        pq.write_table(pa.Table.from_pylist(rows, pa.schema(columns)), temporary_path)
