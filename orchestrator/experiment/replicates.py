"""The seeds and scores of the replicates that the confirmation trains."""

from typing import Literal

from orchestrator.experiment.events import SELECTION, VERDICT, ConfirmationCandidate, Scores, Stage
from orchestrator.experiment.objectives import COST_OBJECTIVES, DIRECTIONS
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState, Trial

# These are far from the seeds that people type, so that no replicate shares its seed with the search.
_SEED_OFFSETS = {SELECTION: 1000, VERDICT: 2000}
_SEED_MODULUS = 2**31
# A diverged replicate counts as a model that detects nothing, not as a missing value.
_DIVERGED_SCORES = {"iou": 0.0, "niou": 0.0, "f1": 0.0, "pd": 0.0, "fa": 1.0}


def get_verdict_metric(spec: Spec) -> tuple[str, int]:
    """Return the first objective that depends on training, and its direction."""
    name = next((name for name in spec.search.objectives if name not in COST_OBJECTIVES), "iou")
    return name, DIRECTIONS[name]


def get_stage_seeds(spec: Spec, stage: Stage, count: int) -> list[int]:
    return [(spec.search.seed + _SEED_OFFSETS[stage] + index) % _SEED_MODULUS for index in range(count)]


def get_replicates(state: ExperimentState, candidate: ConfirmationCandidate, stage: Stage) -> dict[int, Trial]:
    """Return the candidate's replicates in `stage`, by seed."""
    return {
        trial.seed: trial for trial in state.replicates if trial.stage == stage and trial.config == candidate.config
    }


def get_replicate_scores(
    state: ExperimentState, candidate: ConfirmationCandidate, stage: Stage, split: Literal["val", "test"]
) -> dict[int, Scores]:
    """Return the scores by seed. A replicate that failed for a cause other than divergence is left out."""
    scores = {}
    for seed, replicate in get_replicates(state, candidate, stage).items():
        if replicate.failure and replicate.failure.kind == "diverged":
            scores[seed] = _DIVERGED_SCORES
        elif split == "val" and replicate.results:
            scores[seed] = replicate.results[-1].scores
        elif split == "test" and replicate.test_result:
            scores[seed] = replicate.test_result.scores
    return scores
