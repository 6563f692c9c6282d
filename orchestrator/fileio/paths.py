"""The types of the path arguments of the public functions."""

import os
from collections.abc import Sequence

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike] | None
