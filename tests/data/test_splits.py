import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from orchestrator import check_data
from orchestrator.data.cache import build_row, cache_rows
from orchestrator.data.duplicates import find_closest_duplicates, find_duplicate_groups
from orchestrator.data.frames import Frames
from orchestrator.data.splits import split_holdout
from tests.helpers import draw_scene, save_image

LENGTHS = st.lists(st.integers(1, 150), min_size=2, max_size=8)


def generate_clips(lengths, seed, drift=0.7):
    """Return the shuffled thumbnails of slowly changing scenes, and the index of the scene of each."""
    rng = np.random.default_rng(seed)
    walks = [rng.integers(60, 190, 1024) + rng.normal(0, drift, (length, 1024)).cumsum(axis=0) for length in lengths]
    order = rng.permutation(sum(lengths))
    return np.concatenate(walks).clip(0, 255).astype(np.uint8)[order], np.repeat(range(len(lengths)), lengths)[order]


@settings(max_examples=10)
@given(LENGTHS, st.integers(0, 99), st.sampled_from([0, 0.7, 1.9]))
def test_duplicate_search_matches_brute_force(lengths, seed, drift):
    thumbnails, _ = generate_clips(lengths, seed, drift)
    distances = cdist(thumbnails, thumbnails) / 32
    groups = find_duplicate_groups(thumbnails)
    expected = connected_components(distances < 2)[1]
    assert np.array_equal(groups[:, None] == groups, expected[:, None] == expected)
    half = len(thumbnails) // 2
    cross_distances = distances[:half, half:]
    actual = {
        index: cross_distances[index, other]
        for index, other in find_closest_duplicates(thumbnails[:half], thumbnails[half:]).items()
    }
    assert actual == {index: distance for index, distance in enumerate(cross_distances.min(axis=1)) if distance < 2}


@settings(max_examples=15)
@given(st.lists(st.integers(1, 30), min_size=3, max_size=8), st.integers(0, 99))
@example(lengths=[1, 8, 8], seed=0)
def test_holdout_partitions_frames_by_clip(lengths, seed):
    thumbnails, scenes = generate_clips(lengths, seed)
    images = thumbnails.reshape(-1, 32, 32).astype(np.float32) / 255
    name = f"clips{seed}-{'-'.join(map(str, lengths))}"
    frames = Frames.from_path(
        cache_rows(name, range(len(thumbnails)), lambda index: build_row(f"{index}", images[index], images[index] == 0))
    )
    remaining, held_out, splits_sequence = split_holdout(frames, find_duplicate_groups(thumbnails), 0.15, "val")
    assert sorted(remaining.rows + held_out.rows) == list(frames.rows)
    # A long clip is added to the short clips if those have fewer than half of the requested frames.
    max_short_clip_frames = (max(1, round(0.15 * len(frames))) - 1) // 2
    assert len(held_out) <= len(remaining) + max_short_clip_frames
    assert len(held_out) >= 0.05 * len(frames)
    if splits_sequence:
        assert max(lengths) > 0.85 * len(frames)
    else:
        assert not set(scenes[list(remaining.rows)]) & set(scenes[list(held_out.rows)])


def test_single_sequence_holds_out_last_frames_with_notice(tmp_path):
    for index in range(20):
        for kind, pixels in zip(("images", "masks"), draw_scene(0), strict=True):
            save_image(tmp_path / kind / f"f{index:02d}.png", pixels)
    report = check_data(tmp_path)
    assert "test scores are optimistically biased" in " ".join(report["notices"])
    assert {pair["test"] for pair in report["near_duplicates"] if "test" in pair} == {"f16", "f17", "f18", "f19"}
