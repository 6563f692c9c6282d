"""Train every candidate of curves/space.yaml through every rung, for `replay`. Run the command again to resume."""

import argparse
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.engine.engine import Engine
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.storage import Storage
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.tasks import TrainResult, TrainTask

CURVES_DIRECTORY = Path(__file__).with_name("curves")
SPACE_PATH = CURVES_DIRECTORY / "space.yaml"


def record_curve(plan, point):
    """Return a table row for each rung. If training diverges, the last row has an `iou` of NaN."""
    budget, frames = plan.spec.budget, plan.domains.frames
    config = plan.candidates.build_config(point).to_flat()
    rows = []
    with tempfile.TemporaryDirectory() as directory, configure_cpu_runtime(threads=1):
        engine = Engine(frames.__getitem__, Storage(directory), torch.device("cpu"))
        for rung, val_fraction in zip(budget.rungs, budget.val_fractions, strict=True):
            engine.submit_tasks([TrainTask("trial", config, seed=0, target_step=rung, val_fraction=val_fraction)])
            _, result = engine.run_until_outcome()
            if not isinstance(result, TrainResult):
                assert result.kind == "diverged", result
                return [*rows, {**point, "steps": rung, "iou": math.nan}]
            _, loss = result.losses[-1]
            rows.append({**point, "steps": rung, "frames": result.frame_count, **result.scores, "loss": loss})
    rows[-1]["peak_iou"] = None  # the last rung is ranked on `iou`
    return rows


def has_point(rows, point):
    return any(point.items() <= row.items() for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset's directory, whose name becomes the table's")
    data_directory = parser.parse_args().data
    plan = build_plan(SweepOptions(SPACE_PATH, data=data_directory))
    table_path = CURVES_DIRECTORY / f"{data_directory.name}.parquet"
    rows = pq.read_table(table_path).to_pylist() if table_path.exists() else []
    missing_points = [point for point in plan.candidates.list_points() if not has_point(rows, point)]
    with ProcessPoolExecutor(plan.resources.worker_count, get_context("spawn")) as pool:
        for count, curve in enumerate(pool.map(partial(record_curve, plan), missing_points), start=1):
            rows += curve
            with write_atomically(table_path) as temporary_path:
                pq.write_table(pa.Table.from_pylist(rows), temporary_path)
            print(f"{count} of {len(missing_points)}", [round(row["iou"], 3) for row in curve], flush=True)


if __name__ == "__main__":
    main()
