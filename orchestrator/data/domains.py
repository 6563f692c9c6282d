"""Which datasets a sweep trains on, ranks its candidates on, and never sees."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.data.dataset import (
    SPLITS,
    TRAINING_SPLITS,
    Dataset,
    list_sources,
    load_requested_datasets,
    share_normalization,
)
from orchestrator.data.frames import Frames
from orchestrator.data.overlap import validate_no_leakage
from orchestrator.errors import InputError, validate_choice
from orchestrator.fileio.paths import PathLike, Sources

RANK_ON_CHOICES = ("sources", "left-out", "target")
MIN_SOURCES_TO_LEAVE_ONE_OUT = 3

FramesBySplit = dict[str, list[Frames]]  # for each split, the frames of each dataset that has it


def select_trained_sources[Source](sources: list[Source], rank_on: str) -> list[Source]:
    """Return the sources that models are trained on. With `left-out`, the last source only ranks the candidates."""
    return sources[:-1] if rank_on == "left-out" else sources


@dataclass(frozen=True)
class DomainRoles:
    """The paths of the datasets, before they are loaded."""

    sources: list[PathLike]
    targets: list[PathLike]
    rank_on: str


@dataclass(frozen=True)
class Domains:
    sources: list[Dataset]
    targets: list[Dataset]
    rank_on: str

    @property
    def trained(self) -> list[Dataset]:
        return select_trained_sources(self.sources, self.rank_on)

    @property
    def left_out(self) -> list[Dataset]:
        return self.sources[len(self.trained) :]

    @property
    def unseen(self) -> list[Dataset]:
        return [*self.left_out, *self.targets]

    @property
    def frames(self) -> FramesBySplit:
        return {
            split: [dataset.splits[split] for dataset in self.get_datasets(split) if split in dataset.splits]
            for split in SPLITS
        }

    def get_datasets(self, split: str) -> list[Dataset]:
        """Return the datasets whose frames of `split` are used."""
        if split == "test":
            return self.targets or self.sources
        if split == "train" or self.rank_on == "sources":
            return self.trained
        return self.targets if self.rank_on == "target" else self.left_out


def count_frames(frames: FramesBySplit) -> dict[str, int]:
    return {split: sum(map(len, domains)) for split, domains in frames.items()}


def assign_roles(data: Sources, target: Sources, rank_on: str | None, is_cross_domain: bool) -> DomainRoles:
    """Without `data` and `target`, a cross-domain space takes the last synthetic domain as its target."""
    sources = list_sources(data)
    targets = list_sources(target) if target else []
    if not data:
        if is_cross_domain and not targets:
            targets = sources[-1:]
        sources = [source for source in sources if source not in targets] or sources
    if not rank_on:
        rank_on = "left-out" if targets and len(sources) >= MIN_SOURCES_TO_LEAVE_ONE_OUT else "sources"
    validate_choice("--rank-on", rank_on, RANK_ON_CHOICES)
    if rank_on == "target" and not targets:
        raise InputError("--rank-on target needs a --target.")
    if not select_trained_sources(sources, rank_on):
        raise InputError("--rank-on left-out needs two or more --data: the last is left out of training.")
    return DomainRoles(sources, targets, rank_on)


def load_domains(roles: DomainRoles, lists: str | None, data_version: int) -> Domains:
    target_splits = ["test", "val"] if roles.rank_on == "target" else ["test"]
    requests: list[tuple[PathLike, Sequence[str]]] = [(source, TRAINING_SPLITS) for source in roles.sources]
    requests += [(target, target_splits) for target in roles.targets]
    datasets = load_requested_datasets(requests, lists, data_version)
    source_count = len(roles.sources)
    domains = Domains(datasets[:source_count], datasets[source_count:], roles.rank_on)
    validate_no_leakage(domains.trained, domains.unseen)
    share_normalization(domains.trained, domains.unseen)
    return domains
