import numpy as np
import pytest

import orchestrator
from orchestrator.durations import parse_duration
from orchestrator.fileio.locks import lock_directory
from tests.helpers import TINY_CONFIG, TINY_OPTIONS, draw_scene, run_cli, run_cli_json, save_image, write_dataset


def test_describe_counts_parameters():
    assert run_cli_json("describe", "rfonet", "--set", "model.schedule=1,2,3")["params"] == 1_162_733


def test_spaces_counts_candidates():
    assert run_cli_json("spaces")["backbone"]["candidates"] == 45


def test_evaluate_scores_trained_model(tiny_dataset, tmp_path):
    result = run_cli_json(
        "train", "rfonet", "--data", tiny_dataset, "--out", tmp_path, "--set", "train.steps=80", *TINY_OPTIONS
    )
    assert result["iou"] > 0.8
    assert run_cli_json("evaluate", tmp_path, "--data", tiny_dataset)["iou"] > 0.8


def test_train_resumes_only_same_run(tiny_dataset, tmp_path):
    def train_model(**recipe):
        return orchestrator.train("rfonet", data=tiny_dataset, out=tmp_path, set=TINY_CONFIG | {"train": recipe})

    assert [train_model(steps=steps)["steps"] for steps in (3, 3, 5)] == [3, 3, 5]
    with pytest.raises(orchestrator.InputError, match=r"train\.lr: was 0\.015, now 0\.5"):
        train_model(steps=5, lr=0.5)
    with lock_directory(tmp_path), pytest.raises(orchestrator.InputError, match="in use"):
        train_model(steps=5)


def test_evaluate_uses_split_lists_of_training(tmp_path):
    data = write_dataset(tmp_path / "data", 12)
    indices_by_list = {
        "all/train.txt": range(5, 12),
        "all/test.txt": range(5),
        "some/train.txt": range(8),
        "some/test.txt": range(8, 10),
    }
    for name, indices in indices_by_list.items():
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("\n".join(f"f{index:02d}" for index in indices))
    paper_config = {"train.recipe": "paper", "train.crop": 0, "train.steps": 1}
    orchestrator.train("rfonet", data=data, lists="some/", out=tmp_path / "run", set=TINY_CONFIG | paper_config)
    assert orchestrator.evaluate(tmp_path / "run")["frames"] == 2
    assert orchestrator.evaluate(tmp_path / "run/model.safetensors", data=data)["frames"] == 2


def test_score_pairs_files_by_name(tmp_path):
    for index in range(3):
        mask = draw_scene(index)[1]
        save_image(tmp_path / f"truth/f{index}_pixels0.png", mask)
        save_image(tmp_path / f"predicted/f{index}.bmp", mask if index else np.zeros_like(mask))
    scores = run_cli_json("score", tmp_path / "predicted", "--masks", tmp_path / "truth")
    assert (scores["iou"], scores["pd"], scores["f1"], scores["fa"]) == (2 / 3, 2 / 3, 0.8, 0)
    save_image(tmp_path / "predicted/extra.png", mask)
    assert "extra.png has no mask" in run_cli("score", tmp_path / "predicted", "--masks", tmp_path / "truth").stderr


@pytest.mark.parametrize(
    ("transform", "option"),
    [
        (lambda mask: np.maximum(mask // 100, np.eye(32, dtype=np.uint8)), ["--mask-threshold", 1]),
        (np.invert, ["--mask-invert"]),
    ],
)
def test_score_requires_option_for_ambiguous_true_masks(tmp_path, transform, option):
    mask = draw_scene(0)[1]
    save_image(tmp_path / "predicted/a.png", mask)
    save_image(tmp_path / "truth/a.png", transform(mask))
    command = ["score", tmp_path / "predicted", "--masks", tmp_path / "truth"]
    assert option[0] in run_cli(*command).stderr
    assert run_cli_json(*command, *option)["iou"] == 1


def test_data_check_counts_targets(tmp_path):
    assert run_cli_json("data", "check", write_dataset(tmp_path))["targets"] == 20


def test_data_check_exits_2_on_missing_mask(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "masks/f03.png").unlink()
    process = run_cli("data", "check", tmp_path, "--json")
    assert process.returncode == 2
    assert "f03.png has no mask" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["describe", "rfnet"], "Did you mean rfonet"),
        (["sweep", "backbone", "--set", "train.lr"], "KEY=VALUE"),
        (["status", "."], "not a sweep's directory"),
        (["ui", "."], "not a sweep's directory"),
        (["evaluate", "."], "not a trained model"),
    ],
)
def test_bad_input_exits_2_without_traceback(arguments, message, tmp_path):
    process = run_cli(*arguments, cwd=tmp_path)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert message in process.stderr
    assert not list(tmp_path.iterdir())


def test_parse_duration_accepts_units():
    assert [parse_duration(text) for text in ("90s", "1.5m", "1m30s", "1 min 30 sec", 90)] == [90] * 5
