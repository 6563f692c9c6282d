"""Loading the datasets of a stored sweep again."""

from collections.abc import Sequence

from orchestrator.data.dataset import TRAINING_SPLITS, Dataset, list_sources, load_datasets, share_normalization
from orchestrator.data.domains import Domains
from orchestrator.errors import InputError
from orchestrator.experiment.spec import DatasetSpec, Spec
from orchestrator.fileio.paths import PathLike, Sources


def reload_domains(spec: Spec, moved_sources: Sources = None) -> Domains:
    """Return the sweep's datasets, from `moved_sources` or from their original paths."""
    paths = list_sources(moved_sources) if moved_sources else []
    sources = [_find_dataset(stored, paths, TRAINING_SPLITS, spec.data_version) for stored in spec.search.sources]
    targets = [_find_dataset(stored, paths, ["test"], spec.data_version) for stored in spec.search.targets]
    domains = Domains(sources, targets, spec.search.rank_on)
    share_normalization(domains.trained, domains.unseen)
    return domains


def _find_dataset(stored: DatasetSpec, paths: list[PathLike], splits: Sequence[str], data_version: int) -> Dataset:
    for path in [*paths, stored.source]:
        try:
            [dataset] = load_datasets(path, stored.lists, splits, data_version)
        except InputError:
            continue
        # A target with only a test split has an empty digest, which identifies nothing.
        is_identified = dataset.digest or dataset.name == stored.name or len(paths) == 1
        if dataset.digest == stored.digest and is_identified:
            return dataset
    raise InputError(
        f"The dataset {stored.name} is no longer at {stored.source}, or has changed. Give its path with --data."
    )
