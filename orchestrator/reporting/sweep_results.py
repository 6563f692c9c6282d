"""The input of every report section."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestrator.analysis.summary import Summary, build_summary
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.ranking import RungRanking, rank_rungs, rank_trials
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState, Trial
from orchestrator.models.keys import SCHEDULE_KEY
from orchestrator.search_spaces.families import get_family


@dataclass(frozen=True)
class SweepResults:
    """A sweep and what is derived from it, each computed once. `state` must not change afterwards."""

    directory: ExperimentDirectory
    spec: Spec
    state: ExperimentState

    @cached_property
    def summary(self) -> Summary:
        return build_summary(self.directory, self.spec, self.state)

    @cached_property
    def rankings(self) -> list[RungRanking]:
        """One for each rung, lowest first."""
        return rank_rungs(self.state.trials, self.spec)

    @cached_property
    def ranked_trials(self) -> list[Trial]:
        """The trials that have a result and have not failed, best first."""
        return rank_trials(self.state.trials, self.spec)

    @cached_property
    def family_percentiles(self) -> dict[str, list[float]]:
        """The trials' percentiles at the first rung, by schedule family, with the highest mean first."""
        percentiles = defaultdict(list)
        for number, percentile in self.rankings[0].percentiles.items():
            values = self.state.trials[number].values
            if SCHEDULE_KEY in values:
                percentiles[get_family(values[SCHEDULE_KEY])].append(percentile)
        return dict(sorted(percentiles.items(), key=lambda item: -np.mean(item[1])))
