"""Finding the datasets that a model was trained on, and loading frames that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.data.dataset import Dataset, load_datasets, load_with_lists_fallback
from orchestrator.data.provenance import (
    KnownDataset,
    Provenance,
    build_provenance,
    load_known_dataset,
    load_other_dataset,
)
from orchestrator.errors import InputError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.spec import DatasetSpec
from orchestrator.fileio.names import RUN_FILE
from orchestrator.fileio.paths import PathLike
from orchestrator.training.run_file import read_run_file

_UNKNOWN_FRAMES_NOTICE = (
    "this model is from release 0.1.0, which did not record its training frames, and its dataset was not found, "
    "so the scored frames cannot be checked against them"
)


@dataclass(frozen=True)
class ModelOrigin:
    """What is known about a model that is still in the directory of its training run or sweep."""

    sources: dict[str, KnownDataset] = field(default_factory=dict)  # by path
    targets: dict[str, KnownDataset] = field(default_factory=dict)
    ranked_on: str | None = None

    @property
    def default_sources(self) -> list[str]:
        return list(self.targets or self.sources)


def find_origin(model_path: Path) -> ModelOrigin:
    run_path = model_path.with_name(RUN_FILE)
    if run_path.exists():
        run = read_run_file(run_path)
        pairs = zip(run.sources, run.data, strict=True)
        return ModelOrigin({dataset.source: KnownDataset(digest, dataset.lists) for dataset, digest in pairs})
    # The sweep's model is at the top of its directory, and a trial's model in checkpoints/trial-N.
    for path in (model_path.parent, model_path.parent.parent.parent):
        directory = ExperimentDirectory(path)
        if directory.spec_path.exists():
            search = directory.read_spec().search
            return ModelOrigin(_index_by_path(search.sources), _index_by_path(search.targets), search.ranked_on)
    return ModelOrigin()


def load_unseen_datasets(
    sources: list[PathLike], lists: str | None, split: str, provenance: Provenance, origin: ModelOrigin
) -> list[Dataset]:
    """Return each of `sources`, split as the model knew it, or else without the frames that the model has seen."""
    known_datasets = [*provenance.datasets, *origin.sources.values(), *origin.targets.values()]
    provenance = replace(provenance, datasets=known_datasets)

    def load_source(source: PathLike, source_lists: str | None) -> Dataset:
        return _load_dataset(source, source_lists, split, provenance, origin)

    datasets = load_with_lists_fallback(sources, lists, load_source)
    if len({dataset.splits[split] for dataset in datasets}) < len(datasets):
        raise InputError("--data names the same frames twice.")
    return datasets


def _index_by_path(datasets: Sequence[DatasetSpec]) -> dict[str, KnownDataset]:
    return {dataset.source: KnownDataset(dataset.digest, dataset.lists) for dataset in datasets}


def _load_dataset(
    source: PathLike, lists: str | None, split: str, provenance: Provenance, origin: ModelOrigin
) -> Dataset:
    if dataset := load_known_dataset(source, lists, split, provenance):
        return dataset
    if not provenance.signatures:
        provenance = _recover_signatures(provenance, origin, source)
    if provenance.signatures:
        return load_other_dataset(source, lists, split, provenance)
    # The rules of the model's release are the most likely to hold out the frames that it has not seen.
    [dataset] = load_datasets(source, lists, [split], provenance.data_version)
    dataset.notices.append(_UNKNOWN_FRAMES_NOTICE)
    return dataset


def _recover_signatures(provenance: Provenance, origin: ModelOrigin, source: PathLike) -> Provenance:
    """A version 1 model has no signatures. Its datasets may still be at their paths, or at `source`."""
    datasets = []
    for path, known_dataset in origin.sources.items():
        expected = replace(provenance, datasets=[known_dataset])
        dataset = load_known_dataset(path, None, "val", expected) or load_known_dataset(source, None, "val", expected)
        if dataset is None:
            return provenance
        datasets.append(dataset)
    if not datasets:
        return provenance
    train = [dataset.splits["train"] for dataset in datasets]
    val = [dataset.splits["val"] for dataset in datasets]
    return replace(provenance, signatures=build_provenance(train, val).signatures)
