"""The location of the cache."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    return Path(os.environ.get("ORCHESTRATOR_CACHE") or user_cache_path("orchestrator")).absolute()


def is_in_cache(path: Path) -> bool:
    return path.absolute().is_relative_to(get_cache_directory())
