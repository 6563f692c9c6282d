"""Which points of a space are worth training: those that are valid, within the limits, and distinct."""

from collections.abc import Iterable, Iterator
from itertools import islice

from orchestrator.config.complexity import measure_complexity
from orchestrator.config.schema import Config, ConfigKeys, get_config_keys, resolve_config
from orchestrator.config.search_space import build_parameter
from orchestrator.errors import InputError
from orchestrator.experiment.spec import SearchConfig
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.models.registry import DEFAULT_MODEL
from orchestrator.search_spaces.parameters import NotEnumerableError, Values
from orchestrator.search_spaces.space import Space, build_space

# A space with more points than this is treated as infinite.
MAX_LISTED_POINTS = 5000


class CandidateSpace:
    """Maps the points of `space`, which hold only the searched values, to complete configs."""

    def __init__(self, space: Space, fixed_params: Values, limits: dict[str, float]) -> None:
        self.space = space
        self.fixed_params = fixed_params
        self.limits = limits
        self.rejection_reason = ""

    @classmethod
    def from_search_config(cls, search: SearchConfig, base_values: Values) -> CandidateSpace:
        keys = ConfigKeys(search.list_models() or [DEFAULT_MODEL])
        parameters = {key: build_parameter(key, options, keys) for key, options in search.parameters.items()}
        fixed_params = search.fixed_params | {"train.steps": base_values["train.steps"]}
        return cls(build_space(parameters, base_values, search.rows), fixed_params, search.limits)

    def build_config(self, point: Values) -> Config:
        """Return the config of `point`, without the keys that its model lacks or does not use."""
        values = self.fixed_params | point
        model_keys = get_config_keys(values.get(MODEL_NAME_KEY, DEFAULT_MODEL))
        values = {key: value for key, value in values.items() if key in model_keys}
        config = resolve_config(values)
        if unused_keys := config.get_unused_keys().keys() & values.keys():
            return resolve_config({key: value for key, value in values.items() if key not in unused_keys})
        return config

    def validate_candidate(self, point: Values, build: bool = False) -> Config | None:
        """Return the config of `point`, or set `rejection_reason` and return None.

        A point is rejected if its values are incompatible, if it exceeds a limit, or, with `build`, if its network
        cannot be built.
        """
        try:
            config = self.build_config(point)
            complexity = measure_complexity(config.model) if build or self.limits else {}
        except InputError as error:
            self.rejection_reason = str(error)
            return None
        for name, limit in self.limits.items():
            if complexity[name] > limit:
                self.rejection_reason = f"One has {complexity[name]:,} {name}, above the limit of {limit:,.0f}."
                return None
        return config

    def list_points(self) -> list[Values] | None:
        """Return every point, or None if there are more than `MAX_LISTED_POINTS`."""
        try:
            points = list(islice(self.space.iter_points(), MAX_LISTED_POINTS + 1))
        except NotEnumerableError:
            return None
        return points if len(points) <= MAX_LISTED_POINTS else None

    def iter_distinct_configs(self, points: Iterable[Values], build: bool = False) -> Iterator[Config]:
        identity_keys = set()
        for point in points:
            config = self.validate_candidate(point, build)
            if config and (identity_key := config.get_identity_key()) not in identity_keys:
                identity_keys.add(identity_key)
                yield config

    def count_candidates(self) -> int | None:
        points = self.list_points()
        return None if points is None else sum(1 for _ in self.iter_distinct_configs(points))
