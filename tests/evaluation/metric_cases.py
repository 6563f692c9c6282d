"""Seeded mask pairs. As a script, with pyirstdmetrics installed, this prints that package's metrics for them."""

import numpy as np


def generate_mask_pairs(seed):
    """Yield masks with shifted, missed and false components. A false one often has the area of a matched one."""
    rng = np.random.RandomState(seed)
    for _ in range(12):
        predicted_mask, target_mask = np.zeros((2, 48, 60), bool)
        for index, cell in enumerate(rng.permutation(20)[:7]):
            corner = np.array(divmod(cell, 5)) * 12 + 4
            placements = [(target_mask, 0, 0.6 if index else 1), (predicted_mask, rng.randint(-3, 4, 2), 0.7)]
            for mask, shift, probability in placements:
                row, column = corner + shift
                size = rng.randint(2, 4)
                if rng.rand() < probability:
                    mask[row : row + size, column : column + size] = True
                    mask[row + size, column + size] = rng.rand() < 0.3  # touches only at a corner
        yield predicted_mask, target_mask


if __name__ == "__main__":
    import py_irstd_metrics as reference

    for seed in range(3):
        handlers = {
            "iou": reference.IoUHandler(with_dynamic=False, sample_based=False),
            "niou": reference.IoUHandler(with_dynamic=False, sample_based=True),
            "f1": reference.FmeasureHandler(with_dynamic=False, with_binary=True, sample_based=False, beta=1),
        }
        meters = reference.CMMetrics(metric_handlers=handlers), reference.ProbabilityDetectionAndFalseAlarmRate()
        for predicted_mask, target_mask in generate_mask_pairs(seed):
            for meter in meters:
                meter.update(predicted_mask.astype(float), target_mask)
        metrics = [*(value["binary"] for value in meters[0].get().values()), *meters[1].get().values()]
        print(f"    {seed}: {[round(np.ravel(metric)[0].item(), 9) for metric in metrics]},")
