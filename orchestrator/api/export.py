"""`export`: a model as ONNX and `torch.export` files."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.api.model_lookup import find_model
from orchestrator.deploy.export import FORMATS, export_model
from orchestrator.errors import InputError, validate_choice
from orchestrator.fileio.cache import is_in_cache
from orchestrator.fileio.paths import PathLike
from orchestrator.fileio.storage import is_uri


def export(
    model: PathLike, *, out: PathLike | None = None, formats: str | Sequence[str] | None = None
) -> dict[str, str]:
    """Write a model for other runtimes, for any batch and frame size. Each file is checked at two frame sizes.

    Args:
        model: A sweep's directory or storage, a training run's directory, or a model file.
        out: The output directory. The default is `export`, beside the model.
        formats: `onnx`, `pt2`, or both, which is the default.

    Returns:
        The path of each file, by format.

    Raises:
        InputError: An argument or the model file is invalid, or a file in `out` would be overwritten.
        RunError: The network cannot be exported, or its export gives a different output.
    """
    format_names = [formats] if isinstance(formats, str) else formats or FORMATS
    for name in format_names:
        validate_choice("--format", name, FORMATS)
    model_path = find_model(model)
    if out:
        output_directory = Path(out).expanduser()
    elif is_uri(model) or is_in_cache(model_path):
        output_directory = Path("export")
    else:
        path = Path(model).expanduser()
        output_directory = (path if path.is_dir() else path.parent) / "export"
    if output_directory.is_file():
        raise InputError(f"--out takes a directory, and {output_directory} is a file.")
    return export_model(model_path, output_directory, format_names)
