import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from orchestrator import InputError
from orchestrator.config.recipe import TrainConfig
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.evaluation.evaluator import evaluate_detector, sample_frames
from orchestrator.inference.model_file import load_model
from orchestrator.models.s2cp import StyleRecomposition, compute_style
from orchestrator.training.optimizer import Optimizer, orthogonalize_matrices
from orchestrator.training.schedules import AVERAGING_POWER, compute_learning_rate, update_average
from orchestrator.training.trainer import build_mosaics
from tests.engine.tasks import create_trainer
from tests.helpers import TINY_CONFIG, draw_scene, save_image, write_dataset


def test_schedules_have_equal_initial_weights(tiny_dataset):
    first, second = [create_trainer(tiny_dataset, TINY_CONFIG | {"model.schedule": value}) for value in ("1-2-1", "3")]
    assert all(map(torch.equal, first.weights, second.weights))


def test_mining_stores_false_alarms_inside_frames_and_away_from_targets(tmp_path):
    for index in range(20):
        image, mask = draw_scene(index, (300, 40) if index % 2 else (32, 64))
        save_image(tmp_path / f"images/{index}.png", image)
        save_image(tmp_path / f"masks/{index}.png", mask)
    trainer = create_trainer(tmp_path, TINY_CONFIG | {"train.mining": 3})
    torch.nn.init.constant_(trainer.detector.network.head.bias, 5)
    for chunk_index in (1, 2):
        previous_negatives = trainer.miner.negatives[0].clone()
        trainer.miner.load_windows(chunk_index)
        trainer.run_mining()
    negatives = trainer.miner.negatives[0]
    count, previous_count = int(negatives[:, 3].sum()), int(previous_negatives[:, 3].sum())
    assert count > previous_count > 50
    assert torch.equal(negatives[count - previous_count : count], previous_negatives[:previous_count])
    frames = trainer.domains[0].frames
    for index, row, column, _ in negatives[:count].int().tolist():
        assert not ndimage.maximum_filter(frames.get_mask(index), 9)[row, column]
    assert trainer.detector.training


@pytest.mark.parametrize(
    ("values", "step", "time_fraction", "expected"),
    [
        ({}, 0, 0, 0.0015),
        ({}, 300, 0, 0.0075),
        ({"decay": "poly", "steps": 100}, 50, 0.1, 0.015 * 0.5**0.9),
        ({"decay": "poly", "steps": 100}, 50, 0.75, 0.015 * 0.25**0.9),
        ({"decay": "poly", "steps": 100}, 50, 1.5, 0),
    ],
)
def test_learning_rate_follows_schedule(values, step, time_fraction, expected):
    arguments = torch.tensor([step, time_fraction], dtype=torch.float32)
    assert compute_learning_rate(TrainConfig(**values), *arguments).item() == pytest.approx(expected)


def test_average_weights_late_steps_by_power_law():
    average = torch.zeros(())
    for step in range(1000):
        update_average([average], [torch.tensor(step + 1.0)], torch.tensor(float(step)))
    assert average.item() == pytest.approx(1000 * (AVERAGING_POWER + 1) / (AVERAGING_POWER + 2), rel=1e-3)


def test_pickle_is_not_loaded(tmp_path):
    torch.save({"weights": torch.zeros(1)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not saved by orchestrator"):
        load_model(tmp_path / "model.pt")


def test_paper_recipe_has_published_values():
    config, other = (
        resolve_config({"model.name": name, "train.recipe": "paper"}) for name in ("rfonet", "s2cp-mshnet")
    )
    recipe = config.train
    assert (other.train.lr, other.train.sparsity, other.compute_paper_steps(8)) == (5e-4, 0, 300)
    assert (recipe.optimizer, recipe.lr, recipe.decay, recipe.batch_size, recipe.resize) == (
        "adam",
        1e-4,
        "poly",
        8,
        256,
    )
    assert (recipe.sparsity, recipe.bce, config.compute_paper_steps(663)) == (0.1, 0, 800 * 83)
    assert resolve_config({"train.recipe": "paper", "train.lr": "1e-3"}).train.lr == 1e-3


def test_adam_matches_pytorch():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizer, reference = Optimizer(list(ours.parameters()), "adam"), torch.optim.Adam(theirs.parameters(), 0.01)
    for _ in range(3):
        for parameter in theirs.parameters():
            parameter.grad = torch.randn(parameter.shape)
        gradients = {mine: other.grad for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True)}
        optimizer.step(gradients, torch.tensor(0.01))
        reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_muon_updates_are_nearly_orthogonal():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalize_matrices(torch.randn(3, 8, 72) * torch.logspace(0, 1.5, 8)[:, None]))
    assert 0.6 < values.min() < values.max() < 1.3


def test_mosaic_preserves_each_crop():
    crops = torch.randn(6, 1, 4, 4)
    assert torch.equal(build_mosaics(crops, 1)[0, 0, 4:, 4:8], crops[4, 0])
    assert torch.equal(build_mosaics(crops, 2)[1, 0, :, 4:8], crops[4, 0])


@pytest.mark.parametrize("keys", [{}, {"train.mosaic": False}, {"train.crop": 0}])
def test_each_domain_fills_equal_fraction_of_batch(tiny_dataset, tmp_path, keys):
    bright = write_dataset(tmp_path)
    for path in (bright / "images").iterdir():
        save_image(path, np.asarray(Image.open(path)) // 8 + 220)
    values = TINY_CONFIG | keys | {"train.batch_size": 5, "train.contrast_window": 0}
    trainer = create_trainer([tiny_dataset, bright], values)
    for step in range(3):
        images = trainer.sample_inputs(step, 1)[0][0]
        assert (images.amin(dim=(1, 2, 3)) > 0.8).tolist() == [False] * (len(images) // 2) + [True] * (len(images) // 2)


def test_ssr_statistics_are_calibrated_on_whole_frames(tmp_path):
    paths = [write_dataset(tmp_path / str(height), shape=(height, 64)) for height in (64, 70)]
    domains = [dataset.splits["train"] for dataset in load_datasets(paths)]
    trainer = create_trainer(paths, TINY_CONFIG | {"model.ssr": True, "train.crop": 8})
    for _ in range(12):
        trainer.enqueue_step()
    detector, styles = trainer.build_ema_model(), []
    [ssr] = [module for module in detector.modules() if isinstance(module, StyleRecomposition)]
    ssr.register_forward_pre_hook(lambda _, inputs: styles.extend(compute_style(inputs[0])[1]))
    evaluate_detector(detector, domains[:1])
    assert not any(module.training for module in detector.modules())
    torch.testing.assert_close(ssr.deviations[0], torch.stack(styles).mean(dim=0), rtol=0.03, atol=0)


def test_sampled_validation_has_requested_fraction_of_frames():
    frames = load_datasets("synthetic-sky")[0].splits["val"]
    assert len(sample_frames(frames, 0.25)) == len(set(sample_frames(frames, 0.25).rows)) == 6
