"""Options and output that several commands share."""

import dataclasses
import json
import time
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from orchestrator.errors import InputError
from orchestrator.notices import print_notice

# `--time` counts from here, so that it includes loading PyTorch.
START_TIME = time.time()

DataOption = Annotated[
    list[str] | None,
    typer.Option("--data", metavar="PATH", help="A dataset to train on; repeat for several. Default: synthetic data."),
]
ListsOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="The directory of split lists, for a dataset that has several.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Fix a key that `describe` lists; repeat for several."),
]
SeedOption = Annotated[int, typer.Option(metavar="N", help="The seed of the initial weights and the batches.")]
TimeOption = Annotated[
    str | None, typer.Option("--time", metavar="DURATION", help="End within this time, such as 20m or 2h.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
MovedDataOption = Annotated[
    list[str] | None, typer.Option("--data", metavar="PATH", help="The new path of a dataset that has moved.")
]
WorkersOption = Annotated[int | None, typer.Option(metavar="N", help="Trials at once. Default: as many as fit.")]
GpuFractionOption = Annotated[
    str | None,
    typer.Option(metavar="FRACTION", help="0.25 runs 4 trials per GPU, and 0 uses the CPU. Default: auto (measured)."),
]
AddressOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Run on the Ray cluster that this machine belongs to: its head, or auto."),
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="rfonet, resunet, mshnet, sctransnet, an s2cp- variant, FILE.py:FUNCTION, or a YAML file of config keys.",
    ),
]
SweepArgument = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's directory or storage.")]
TrainedModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A sweep's directory or storage, a training run's directory, or a model file."
    ),
]


def parse_gpu_fraction(text: str | None) -> Any:
    if text is None or text == "auto":
        return text
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--gpus-per-trial cannot be {text}: expected a number from 0 to 1, or auto.") from None


def parse_assignments(option: str, entries: Iterable[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"{option} takes KEY=VALUE, not {entry}.")
        key, value = map(str.strip, entry.split("=", 1))
        if values.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key} twice: {values[key]} and {value}.")
    return values


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print_notice(f"{notice}.")


def print_json(result: Any) -> None:
    print(json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result), default=str))


def print_result(result: Any, text: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(text)
