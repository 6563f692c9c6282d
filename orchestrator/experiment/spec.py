"""`spec.json`: what a sweep was asked to do."""

import json
import math
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.data.domains import select_trained_sources
from orchestrator.data.fingerprint import Fingerprint
from orchestrator.errors import InputError
from orchestrator.fileio.migrations import FORMAT_VERSION, SPEC_MIGRATIONS, migrate_document
from orchestrator.models.keys import MODEL_NAME_KEY

SPEC_FILE = "spec.json"


class StoredModel(BaseModel):
    """The stored key of a field is its alias, so that the Python name can change without a migration."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class DatasetSpec(StoredModel):
    name: str
    source: str
    lists: str | None
    digest: str
    synthetic: bool
    has_test: bool


class SearchConfig(StoredModel):
    """The settings that must stay the same for two trials to be comparable."""

    parameters: dict[str, dict[str, Any]] = Field(alias="search")  # the options of each searched key
    fixed_params: dict[str, Any] = Field(alias="pins")
    start_points: list[dict[str, Any]] = Field(alias="start")
    rows: list[dict[str, Any]]
    sources: list[DatasetSpec] = Field(alias="data")
    targets: list[DatasetSpec]
    rank_on: str
    seed: int
    sampler: str
    objectives: list[str]
    limits: dict[str, float]

    @property
    def trained_sources(self) -> list[DatasetSpec]:
        return select_trained_sources(self.sources, self.rank_on)

    @property
    def ranked_on(self) -> str:
        """The frames that rank the candidates, as a phrase that every output shows."""
        if self.rank_on == "target":
            return f"the target's own validation frames ({_join_names(self.targets)}), so the target is not unseen"
        if self.rank_on == "left-out":
            return f"the validation frames of {self.sources[-1].name}, a source left out of training"
        return f"the validation frames of {_join_names(self.sources)}"

    @property
    def tested_on(self) -> str:
        return _join_names([dataset for dataset in self.targets or self.sources if dataset.has_test])

    @property
    def has_test(self) -> bool:
        return bool(self.tested_on)

    def list_models(self) -> list[str]:
        """Return the model names that are searched or fixed."""
        names = list(self.parameters.get(MODEL_NAME_KEY, {}).get("choice", []))
        if MODEL_NAME_KEY in self.fixed_params:
            names.append(self.fixed_params[MODEL_NAME_KEY])
        return list(dict.fromkeys(names))

    def get_resume_values(self) -> dict[str, Any]:
        """Return the values that a resumed sweep must match, by the name that a message shows."""
        values = {}
        for key, options in self.parameters.items():
            for option, value in options.items():
                values[f"search {key} {option}"] = value
        values |= self.fixed_params
        # Datasets are compared by content, so they may be moved or renamed.
        values["data (digest of train and val)"] = ", ".join(dataset.digest for dataset in self.sources)
        if self.targets:
            values["target (digest)"] = ", ".join(dataset.digest for dataset in self.targets)
        return values | self.model_dump(exclude={"parameters", "fixed_params", "sources", "targets"})


class ConfirmationBudget(StoredModel):
    finalist_count: int = Field(alias="finalists")
    selection_seed_count: int = Field(alias="selection_seeds")
    verdict_seed_count: int = Field(alias="seeds")
    family_count: int = Field(alias="families")  # besides the families of the finalists


class Budget(StoredModel):
    """A budget may grow from one run of a sweep to the next."""

    name: str
    max_trials: int | None = Field(alias="trials")
    max_seconds: float | None = Field(alias="seconds")
    finalization_seconds: float = Field(alias="closing_seconds")  # the part of `max_seconds` after the last task
    rungs: list[int]  # step counts
    val_fractions: list[float] = Field(alias="val_shares")  # of the validation frames, for each rung
    has_confirmation: bool = Field(alias="confirms")
    confirmation: ConfirmationBudget

    @property
    def max_steps(self) -> int:
        """The steps of a fully trained trial."""
        return self.rungs[-1]

    def is_larger_than(self, other: Budget) -> bool:
        return (
            (self.max_trials or math.inf) > (other.max_trials or math.inf)
            or (self.max_seconds or math.inf) > (other.max_seconds or math.inf)
            or self.max_steps > other.max_steps
        )


class Spec(StoredModel):
    format_version: int = FORMAT_VERSION
    data_version: int
    id: str = Field(pattern=r"^\w+$")
    name: str
    search: SearchConfig = Field(alias="question")
    budget: Budget
    base_values: dict[str, Any] = Field(alias="base")  # every config key, before the search sets some
    warm_start_points: list[dict[str, Any]] = Field(alias="warm_start")
    fingerprint: Fingerprint
    storage: str | None
    tracking_uri: str | None


def parse_spec(content: bytes, location: object) -> Spec:
    try:
        return Spec.model_validate(migrate_document(json.loads(content), SPEC_MIGRATIONS, location))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The {SPEC_FILE} in {location} is damaged, or is not a sweep's spec.") from error


def _join_names(datasets: list[DatasetSpec]) -> str:
    return ", ".join(dataset.name for dataset in datasets)
