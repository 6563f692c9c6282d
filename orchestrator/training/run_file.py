"""`train.json`: what a training directory was started with."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from orchestrator.errors import InputError
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.migrations import FORMAT_VERSION, RUN_MIGRATIONS, migrate_document


class DataSource(BaseModel):
    source: str
    lists: str | None


class TrainingRun(BaseModel):
    """The config's dotted keys stand beside these fields."""

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    data_version: int
    seed: int
    data: list[str]  # the digest of each dataset
    sources: list[DataSource]

    @property
    def config_values(self) -> dict[str, Any]:
        return self.model_extra or {}


def read_run_file(path: Path) -> TrainingRun:
    try:
        return TrainingRun.model_validate(migrate_document(json.loads(path.read_bytes()), RUN_MIGRATIONS, path))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not saved by orchestrator.") from error


def write_run_file(path: Path, run: TrainingRun) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_text(run.model_dump_json(indent=2), encoding="utf-8")
