"""A step that depends on the host cannot be replayed as a CUDA graph. The CPU shows that too."""

import pytest

from orchestrator.engine.host_access import find_host_access
from orchestrator.models.registry import MODELS
from tests.engine.tasks import (
    BUILT_IN_CONFIGS,
    HOST_STATE_STATEMENTS,
    HOST_TRANSFER_STATEMENTS,
    create_trainer,
    write_network,
)


@pytest.mark.parametrize("name", BUILT_IN_CONFIGS)
def test_built_in_model_never_depends_on_host(name, tiny_dataset, other_dataset):
    assert MODELS.keys() <= BUILT_IN_CONFIGS.keys()
    trainer = create_trainer([tiny_dataset, other_dataset], BUILT_IN_CONFIGS[name] | {"train.mining": 0.02})
    trainer.enqueue_step()
    assert find_host_access(trainer.run_step, trainer.detector) is None
    if trainer.miner.window_count:
        assert find_host_access(lambda: trainer.miner.load_windows(1), trainer.detector) is None
        assert find_host_access(trainer.run_mining, trainer.detector) is None
    assert find_host_access(lambda: trainer.sample_inputs(1, 1), trainer.detector) is None


@pytest.mark.parametrize("statement", ["pass", *HOST_STATE_STATEMENTS, *HOST_TRANSFER_STATEMENTS])
def test_host_access_of_custom_network_is_found(statement, tiny_dataset, tmp_path):
    trainer = create_trainer(tiny_dataset, write_network(tmp_path, statement))
    trainer.enqueue_step()
    assert (find_host_access(trainer.run_step, trainer.detector) is None) == (statement == "pass")
