"""Sweeps with several source domains, or with a target domain."""

import shutil

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.analysis.summary import build_summary
from orchestrator.api.cross_domain import plan_protocol
from orchestrator.api.options import SweepOptions
from orchestrator.engine.engine import Engine
from orchestrator.fileio.storage import Storage
from orchestrator.search_spaces.space import PRESETS
from orchestrator.tasks import TrainTask
from tests.engine.tasks import run_tasks
from tests.helpers import CPU, TINY_CONFIG, get_small_model_config, run_cli, simulate_search, write_dataset

ONE_SOURCE_MESSAGE = "needs two or more source domains"


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("domains")
    return [write_dataset(root / name, first_seed=1000 * (1 + index)) for index, name in enumerate("abcd")]


def join_dataset_names(plan, split):
    return "".join(dataset.name for dataset in plan.domains.get_datasets(split))


def simulate_constant_search(plan):
    return simulate_search(plan, lambda config, steps: 0.5).state


@pytest.mark.parametrize(
    ("source_count", "rank_on", "expected_names", "expected_phrase"),
    [
        (2, None, ["ab", "ab", "d"], "validation frames of a, b"),
        (3, None, ["ab", "c", "d"], "c, a source left out"),
        (3, "sources", ["abc", "abc", "d"], "validation frames of a, b, c"),
        (2, "target", ["ab", "d", "d"], "the target's own validation frames (d)"),
    ],
)
def test_rank_on_assigns_datasets_to_splits(
    create_plan, datasets, source_count, rank_on, expected_names, expected_phrase
):
    sources = datasets[:source_count]
    plan = create_plan("ssr", data=sources, target=datasets[3], rank_on=rank_on, trials=1, set={"model.channels": 4})
    assert [join_dataset_names(plan, split) for split in ("train", "val", "test")] == expected_names
    assert expected_phrase in build_summary(plan.directory, plan.spec, simulate_constant_search(plan)).ranked_on


def test_only_ssr_space_defaults_to_synthetic_target(create_plan):
    assert join_dataset_names(create_plan("ssr", data=None), "test") == "synthetic-land"
    assert not create_plan("backbone", data=None).domains.targets


def test_renamed_source_frame_in_target_is_rejected(create_plan, datasets, tmp_path):
    target = shutil.copytree(datasets[3], tmp_path / "target")
    for kind in ("images", "masks"):
        shutil.copy(datasets[1] / kind / "f07.png", target / kind / "renamed.png")
    with pytest.raises(InputError, match=r"renamed of target \(\w+\) is f07 of b"):
        create_plan("backbone", data=datasets[:2], target=target)


def test_ssr_sweep_with_one_source_exits_2_with_reason(tiny_dataset, tmp_path):
    process = run_cli("sweep", "ssr", "--data", tiny_dataset, cwd=tmp_path)
    assert process.returncode == 2
    assert f"SSR (model.ssr) {ONE_SOURCE_MESSAGE}, because" in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("space", ["s2cpnet_table3", "set: {model.ssr: true}\nsearch: {train.lr: [1, 2]}"])
def test_space_that_requires_ssr_rejects_one_source(create_plan, space):
    with pytest.raises(InputError, match=ONE_SOURCE_MESSAGE):
        create_plan(space)


@pytest.mark.parametrize("space", ["joint", "s2cp-mshnet"])
def test_optional_ssr_is_disabled_with_one_source(create_plan, space):
    plan = create_plan(space)
    assert plan.spec.search.fixed_params["model.ssr"] is False
    assert not [key for key in plan.spec.search.parameters if "ssr" in key]
    assert "SSR is off" in plan.notices[0]


def test_train_disables_default_ssr_with_one_source(tiny_dataset, tmp_path):
    orchestrator.train("s2cp-rfonet", data=tiny_dataset, out=tmp_path / "run", set=TINY_CONFIG | {"train.steps": 1})
    assert '"model.ssr": false' in (tmp_path / "run/train.json").read_text()


def test_train_rejects_ssr_option_with_one_source(tiny_dataset, tmp_path):
    values = TINY_CONFIG | {"train.steps": 1, "model.ssr.tau": 0.5}
    with pytest.raises(InputError, match=ONE_SOURCE_MESSAGE):
        orchestrator.train("s2cp-rfonet", data=tiny_dataset, out=tmp_path / "run", set=values)


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_candidates_train(create_plan, datasets, tmp_path, preset):
    fixed_params = {"model.channels": 2, "train.crop": 16, "train.batch_size": 2, "train.steps": 1}
    plan = create_plan(preset, data=datasets[:2], trials=9, set=fixed_params)
    trials = simulate_constant_search(plan).trials
    assert len(trials) == min(9, plan.candidate_count or 9)
    frames = plan.domains.frames
    frames["val"] = [frames["val"][0].select_rows([0])]
    tasks = [TrainTask(str(trial.number), trial.config, seed=0, target_step=1) for trial in trials]
    results = run_tasks(Engine(frames.get, Storage(str(tmp_path)), CPU), *tasks)
    assert [result.steps for result in results] == [1] * len(tasks)


def test_ssr_preset_starts_with_paper_values_then_identity(create_plan, datasets):
    trials = simulate_constant_search(create_plan("ssr", data=datasets[:2], trials=2)).trials
    expected = [[0.3, 0.3, "variance", "1+2"], [0.3, 1, "variance", "1+2"]]
    assert [list(trial.values.values()) for trial in trials] == expected


def test_leave_one_out_protocol_scores_each_target(datasets, tmp_path):
    values = TINY_CONFIG | get_small_model_config("s2cp-rfonet") | {"train.steps": 80}
    comparison = orchestrator.cross_domain(
        "s2cp-rfonet", "leave-one-out", data=datasets[:3], out=tmp_path, set=values, confirm=False
    )
    trained_rows = [row for row in comparison.rows if row["sources"]]
    assert [(row["target"], row["sources"]) for row in trained_rows] == [("a", "b, c"), ("b", "a, c"), ("c", "a, b")]
    assert all(row["iou"] > 0.7 for row in trained_rows)
    assert [row["model"] for row in comparison.rows[:3]] == ["s2cp-rfonet", "tophat", "mpcm"]
    assert orchestrator.evaluate(tmp_path / "to-b")["iou"] == trained_rows[1]["iou"]


def test_one_source_protocol_plans_sweep_for_each_source(datasets, tmp_path):
    plans = plan_protocol(SweepOptions("s2cp-mshnet", data=datasets[:3], out=tmp_path), "one-source")
    names = [(join_dataset_names(plan, "train"), join_dataset_names(plan, "test")) for plan in plans]
    assert names == [("a", "bc"), ("b", "ac"), ("c", "ab")]
