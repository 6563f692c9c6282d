"""Sweeps and architecture search for infrared small target detection."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, RunError

# A wheel holds models, search_spaces and cluster inside this package; a checkout holds them beside it.
if not Path(__file__).with_name("models").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from orchestrator.api.check_data import check_data
    from orchestrator.api.confirm import confirm
    from orchestrator.api.cross_domain import cross_domain
    from orchestrator.api.describe import describe
    from orchestrator.api.evaluate import evaluate
    from orchestrator.api.export import export
    from orchestrator.api.predict import predict
    from orchestrator.api.report import report
    from orchestrator.api.score import score
    from orchestrator.api.status import status
    from orchestrator.api.submit import submit
    from orchestrator.api.sweep import sweep
    from orchestrator.api.train import train

__all__ = [
    "InputError",
    "RunError",
    "check_data",
    "confirm",
    "cross_domain",
    "describe",
    "evaluate",
    "export",
    "predict",
    "report",
    "score",
    "status",
    "submit",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import a public function on first use, because PyTorch and Ray take seconds to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{name}"), name)
