"""Selecting a custom model's prediction, and the maps that the loss supervises, from its measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .outputs import OutputKind, normalize_path
from .probe import Measurements, OutputMap

AUTO = "auto"
# Randomly initialized heads differ in their response by far less than this factor.
_RESPONSE_RATIO = 100


class OutputError(ValueError):
    """The prediction or its kind cannot be measured and must be set in the config, or the value set is invalid."""


@dataclass(frozen=True)
class Selection:
    """The output that is the prediction in evaluation mode, and the outputs that enter the loss in training mode."""

    prediction_path: str
    prediction_kind: OutputKind
    supervised_kinds: Mapping[str, OutputKind]  # by path in training mode
    is_two_class: bool


def select_outputs(
    measurements: Measurements, path: str, kind: OutputKind | None, path_key: str, kind_key: str
) -> Selection:
    """Select the prediction at `path`, or the measured one if that is `auto`. `kind` overrides the measured kind.

    `path_key` and `kind_key` are the config keys to name in an `OutputError`.
    """
    candidates = {name: output for name, output in measurements.eval_maps.items() if output.channel_count <= 2}
    if path == AUTO:
        best_paths = _find_best_paths(candidates)
        if len(best_paths) > 1:
            raise OutputError(
                f"the model returns {len(candidates)} maps, and the prediction cannot be identified automatically. "
                f"Select it with --set {path_key}=VALUE. Choose from: {', '.join(candidates)}."
            )
        prediction_path = best_paths[0]
    else:
        prediction_path = path if path in candidates else normalize_path(path, measurements.eval_paths)
        if prediction_path not in candidates:
            raise OutputError(
                f"{path_key}={path} is not a map that the model returns in evaluation mode. "
                f"Choose from: {', '.join(candidates)}."
            )
    prediction = candidates[prediction_path]
    prediction_kind = kind or prediction.kind
    if prediction_kind is None:
        raise OutputError(
            f"output {prediction_path} is never negative and can exceed 1, so it is neither logits nor probabilities. "
            f"Remove its last activation, or set {kind_key} to logits or probabilities."
        )
    supervised_kinds = _select_supervised_maps(measurements.train_maps, prediction, prediction_kind)
    if not supervised_kinds:
        raise OutputError(
            f"in training mode, the model returns no trainable map that matches its prediction, "
            f"output {prediction_path}."
        )
    return Selection(prediction_path, prediction_kind, supervised_kinds, prediction.channel_count == 2)


def _find_best_paths(candidates: Mapping[str, OutputMap]) -> list[str]:
    """Return the paths of the best candidates for the prediction. Each criterion breaks the earlier ones' ties."""
    criteria: list[Callable[[OutputMap], int]] = [
        lambda output: bool(output.layers),
        lambda output: not output.is_edge_map,
        lambda output: output.kind is not None,
        lambda output: output.size,
        lambda output: len(output.layers),
    ]
    for criterion in criteria:
        best_score = max(map(criterion, candidates.values()))
        candidates = {path: output for path, output in candidates.items() if criterion(output) == best_score}
    paths = list(candidates)
    if len({output.kind for output in candidates.values()}) == 1:
        min_response = max(output.response for output in candidates.values()) / _RESPONSE_RATIO
        return [path for path in paths if candidates[path].response >= min_response] or paths
    if len({output.layers for output in candidates.values()}) == 1:  # one head, before and after its activation
        return [path for path in paths if candidates[path].kind == "logits"] or paths
    return paths


def _select_supervised_maps(
    train_maps: Mapping[str, OutputMap], prediction: OutputMap, prediction_kind: OutputKind
) -> dict[str, OutputKind]:
    """Return the kind of each training-mode map that the loss compares with the mask, by path."""
    kinds = {}
    for path, output in train_maps.items():
        # A single tensor may hold one side output per channel.
        is_stacked = len(train_maps) == 1 and prediction.channel_count == 1
        if not output.layers or (output.channel_count != prediction.channel_count and not is_stacked):
            continue
        if output.layers == prediction.layers and output.kind == prediction.kind:
            kinds[path] = prediction_kind
        elif output.kind and (prediction.is_edge_map or not output.is_edge_map):
            kinds[path] = output.kind
    return kinds
