"""Schedule families, and sampling and enumerating search spaces."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.schema import ConfigKeys
from orchestrator.models.erf_schedule import format_schedule
from orchestrator.search_spaces.families import FAMILIES, get_family
from orchestrator.search_spaces.parameters import Choice, Range, ScheduleFamilies
from orchestrator.search_spaces.space import RandomTrial, Space


@pytest.mark.parametrize(
    ("family", "depth", "schedule", "expected_family"),
    [
        ("v", 2, "1-2-1", "v"),
        ("w", 2, "1-2-1", "v"),
        ("v", 4, "1-2-3-4-3-2-1", "v"),
        ("w", 3, "1-2-3-2-3-2-1", "w"),
        ("f", 3, "1-2-3-2-3-2-1", "w"),
        ("w", 4, "1-2-3-4-3-4-3-2-3-4-3-4-3-2-1", "w"),
        ("f", 4, "1-2-3-4-3-4-3-2-3-4-3-2-1", "f"),
        ("ascending", 3, "1-2-3", "ascending"),
        ("descending", 3, "3-2-1", "descending"),
        ("v-sorted-up", 3, "1-1-2-2-3", "v-sorted-up"),
        ("v-sorted-down", 2, "2-1-1", "v-sorted-down"),
        ("inverted-v", 3, "3-2-1-2-3", "inverted-v"),
        ("constant", 3, "3", "constant"),
    ],
)
def test_family_member_is_built_and_classified(family, depth, schedule, expected_family):
    assert format_schedule([FAMILIES[family](depth)]) == schedule
    assert get_family(schedule) == get_family(f"{schedule}-{schedule}") == expected_family


BASE_VALUES = ConfigKeys().get_base_values({})
MIXED_SPACE = Space(
    {
        "model.schedule": ScheduleFamilies(per_stage=True, repeats=[1, 2]),
        "model.stages": Range(low=1, high=3, integer=True),
        "train.lr": Range(low=1e-4, high=1e-1, log=True),
        "train.bce": Range(low=0, high=1, step=0.1, when={"model.norm": ["group"]}),
        "model.norm": Choice(choice=["batch", "group"]),
    },
    BASE_VALUES,
)


def sample_mixed_point(seed):
    return MIXED_SPACE.suggest_values(RandomTrial(random.Random(seed)))


@given(st.integers())
def test_point_round_trips_through_optuna_params(seed):
    point = sample_mixed_point(seed)
    assert MIXED_SPACE.suggest_values(RandomTrial(None, MIXED_SPACE.to_optuna_params(point))) == point


@given(st.integers())
def test_sampled_point_satisfies_bounds_and_conditions(seed):
    point = sample_mixed_point(seed)
    assert ("train.bce" in point) == (point["model.norm"] == "group")
    assert 1e-4 <= point["train.lr"] <= 1e-1
    assert point["model.schedule"].count("/") in (0, point["model.stages"])


@given(st.integers())
def test_feature_lengths_are_equal_for_active_and_inactive_keys(seed):
    expected_lengths = [len(features) for features in MIXED_SPACE.compute_features({})]
    assert [len(features) for features in MIXED_SPACE.compute_features(sample_mixed_point(seed))] == expected_lengths


def test_enumerated_points_equal_sampled_points():
    schedules = ScheduleFamilies(families=["v", "w", "free"], depths=[2, 3], free_levels=[1, 2], free_length=3)
    space = Space({"model.schedule": schedules}, BASE_VALUES)
    rng = random.Random(0)
    enumerated = [point["model.schedule"] for point in space.iter_points()]
    assert len(enumerated) == 2 + 2 + 4 + 8
    assert set(enumerated) == {space.suggest_values(RandomTrial(rng))["model.schedule"] for _ in range(1500)}
