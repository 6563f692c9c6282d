"""The commands report, export and predict."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import orchestrator
from orchestrator.cli.options import JsonOption, MovedDataOption, TrainedModelArgument, print_notices, print_result


def write_report(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="A sweep's directory or storage; several to compare them.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The HTML file. Default: report.html in the sweep's directory.")
    ] = None,
    data: MovedDataOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a sweep's report, or compare sweeps."""
    path = orchestrator.report(*directories, out=out, data=data)
    print_result({"report": path}, str(path), as_json)


def export_model(
    model: TrainedModelArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output directory. Default: export, beside the model.")
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", metavar="NAME", help="onnx or pt2; repeat for both, the default.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model as ONNX and torch.export files.

    They take any batch and frame size.
    """
    print("Exporting. Tracing a network for every frame size can take a few minutes.", file=sys.stderr)
    paths = orchestrator.export(model, out=out, formats=formats)
    print_result(paths, "\n".join(paths.values()), as_json)


def predict_masks(
    model: TrainedModelArgument,
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="An image, or a directory that is searched recursively.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new directory for the masks and detections.csv.")],
    overlays: Annotated[
        bool, typer.Option("--overlays", help="Also write each frame with boxes around its detections.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write masks and a table of detections."""
    result = orchestrator.predict(model, images, out=out, overlays=overlays)
    print_notices(result["notices"])
    print_result(result, f"{result['detections']} detections in {result['frames']} frames, in {out}.", as_json)
