import pytest
import torch

from orchestrator.inference import thread_balancer
from orchestrator.inference.device import configure_cpu_runtime


@pytest.mark.parametrize(("available_cores", "expected"), [(0.3, 1), (1.3, 1), (2.8, 3), (16, 4)])
def test_thread_count_follows_available_cores(monkeypatch, available_cores, expected):
    samples = iter([thread_balancer._Sample(-2, 0), thread_balancer._Sample(-1, available_cores)])
    monkeypatch.setattr(thread_balancer, "_take_sample", lambda: next(samples))
    counts = []
    with configure_cpu_runtime(threads=4):
        thread_balancer.balance_threads(counts.append)(7)
        assert (torch.get_num_threads(), counts) == (expected, [7])
