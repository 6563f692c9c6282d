"""The commands train, evaluate and score."""

from pathlib import Path
from typing import Annotated, Any

import typer

import orchestrator
from orchestrator.cli.options import (
    START_TIME,
    DataOption,
    JsonOption,
    ListsOption,
    ModelArgument,
    SeedOption,
    SetOption,
    TimeOption,
    parse_assignments,
    print_notices,
    print_result,
)


def train_model(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory. The same command resumes.")],
    data: DataOption = None,
    time: TimeOption = None,
    seed: SeedOption = 0,
    assignments: SetOption = None,
    lists: ListsOption = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="CPU threads. Default: the idle cores. A sweep's trials use 1.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train one model, and validate it."""
    values = parse_assignments("--set", assignments)
    result = orchestrator.train(
        model, out=out, data=data, time=time, seed=seed, set=values, lists=lists, threads=threads, start_time=START_TIME
    )
    _print_scores(result, f"Saved {result['model']} after {result['steps']} steps. On the validation split:", as_json)


def evaluate_model(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A sweep's directory or storage, a training run's directory, a model file, or one of the classical "
            "filters tophat and mpcm.",
        ),
    ],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A dataset. Default: the sweep's target, or the one that it trained on."),
    ] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val or test.")] = "test",
    lists: ListsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a trained model on a dataset."""
    result = orchestrator.evaluate(model, data=data, split=split, lists=lists)
    selection = f", chosen on {result['ranked_on']}," if result["ranked_on"] else ""
    frames = f"{result['frames']} {split} frames of {', '.join(result['data'])}"
    _print_scores(result, f"{result['model']}{selection} on {frames}:", as_json)


def score_masks(
    predicted: Annotated[
        Path, typer.Argument(metavar="PREDICTED", help="A directory of masks, probability maps or logits.")
    ],
    masks: Annotated[Path, typer.Option(metavar="DIR", help="The directory of true masks, with the same names.")],
    mask_threshold: Annotated[
        float | None, typer.Option(metavar="VALUE", help="In the true masks, targets are above this.")
    ] = None,
    mask_invert: Annotated[bool | None, typer.Option(help="Whether the true masks have dark targets on white.")] = None,
    mask_ignore: Annotated[
        float | None, typer.Option(metavar="VALUE", help="In the true masks, the value of unlabeled pixels.")
    ] = None,
    prediction_threshold: Annotated[
        float | None, typer.Option(metavar="VALUE", help="In the predictions, targets are above this.")
    ] = None,
    prediction_invert: Annotated[
        bool | None, typer.Option(help="Whether the predictions have dark targets on white.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score any method's saved predictions."""
    result = orchestrator.score(
        predicted,
        masks=masks,
        mask_threshold=mask_threshold,
        mask_invert=mask_invert,
        mask_ignore=mask_ignore,
        prediction_threshold=prediction_threshold,
        prediction_invert=prediction_invert,
    )
    _print_scores(result, f"{result['frames']} frames:", as_json)


def _print_scores(result: dict[str, Any], heading: str, as_json: bool) -> None:
    from orchestrator.display.console import format_scores

    print_notices(result.get("notices", []))
    print_result(result, f"{heading}\n{format_scores(result)}", as_json)
