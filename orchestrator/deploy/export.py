"""Exporting a model as ONNX and `torch.export` files, for any batch and frame size."""

import gc
import io
import logging
import math
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.export import Dim, ExportedProgram
from torch.fx import config as graph_config
from torch.fx.experimental import _config as shape_config
from torch.utils._sympy.value_ranges import ValueRanges

from orchestrator.deploy.deployed import DeployedDetector
from orchestrator.deploy.export_files import ExportDirectory
from orchestrator.errors import RunError
from orchestrator.inference.model_file import load_model

FORMATS = ("onnx", "pt2")
_TRACED_SHAPE = (2, 1, 200, 264)
_VERIFIED_SHAPES = ((1, 1, 29, 70), (3, 1, 128, 96))
_OPERATOR_PATTERN = re.compile(r"op='(\w+\.\w+)|(?:aten|prims)(?:\.|::)(\w+)|implementation for (\w+)")
_MAX_CAUSE_LENGTH = 300
_ONNX_RUNTIME_FATAL_SEVERITY = 4

# Runs an exported model: frames (N, 1, H, W) to probabilities (N, 1, H, W).
_Runner = Callable[[np.ndarray], np.ndarray]


def export_model(model_path: Path, output_directory: Path, formats: Sequence[str]) -> dict[str, str]:
    """Write a file for each of `formats` once it reproduces the model's output, and return the paths by format."""
    directory = ExportDirectory(output_directory)
    directory.require_writable({f"model.{name}": None for name in formats})
    deployed = DeployedDetector(load_model(model_path)).eval().requires_grad_(False)
    deployed.to(memory_format=torch.contiguous_format)  # it simplifies the symbolic strides
    program = _trace_model(deployed)
    metadata = deployed.describe_input()
    paths = {}
    for name in sorted(set(formats), reverse=True):  # pt2 first, so that it is written even if the ONNX export fails
        file_name = f"model.{name}"
        with tempfile.TemporaryDirectory(prefix="orch-") as temporary_directory, _configure_exporter(name):
            temporary_path = Path(temporary_directory, file_name)
            run_export = _WRITERS[name](program, temporary_path, metadata)
            _verify_export(run_export, deployed)
            content = temporary_path.read_bytes()
        written_names = directory.write_files({file_name: content})
        paths[name] = str(output_directory / written_names[file_name])
    return paths


def _trace_model(deployed: DeployedDetector) -> ExportedProgram:
    """Return a program that accepts frames (N, 1, H, W) with any N, H and W."""
    dynamic_axes = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    # No public option stops the tracer from assuming that no pooled feature map has a height or width of 1.
    with _configure_exporter("torch.export"), shape_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(deployed, (torch.rand(_TRACED_SHAPE),), dynamic_shapes=(dynamic_axes,))
    # The remaining guards concern memory layout and sizes of 1, not values, as `_verify_export` shows at other sizes.
    # No public API removes them from a saved program: `module(check_guards=False)` would be needed in the user's code.
    program._guards_code = []
    for symbol in program.range_constraints:
        program.range_constraints[symbol] = ValueRanges(1, math.inf)  # this type has no public name
    return program


def _write_pt2(program: ExportedProgram, path: Path, metadata: dict[str, str]) -> _Runner:
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=metadata)
    module = program.module()
    return lambda frames: module(torch.from_numpy(frames)).numpy()


def _write_onnx(program: ExportedProgram, path: Path, metadata: dict[str, str]) -> _Runner:
    axis_names = ({0: "batch", 2: "height", 3: "width"},)
    onnx_program = torch.onnx.export(
        program, input_names=["frames"], output_names=["probability"], dynamic_shapes=axis_names, verbose=False
    )
    assert onnx_program
    model = onnx_program.model_proto
    del model.graph.value_info[:]  # the exporter gives an inverse FFT a wrong shape, and runtimes infer their own
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    onnxruntime.set_default_logger_severity(_ONNX_RUNTIME_FATAL_SEVERITY)
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda frames: session.run(None, {"frames": frames})[0]


_WRITERS = {"onnx": _write_onnx, "pt2": _write_pt2}


def _verify_export(run_export: _Runner, deployed: DeployedDetector) -> None:
    """Raise `ValueError` if the export differs from `deployed` at shapes other than the traced one."""
    rng = np.random.default_rng(0)
    tolerance = deployed.detector.config.model.get_export_tolerance()
    for shape in _VERIFIED_SHAPES:
        frames = (0.3 + 0.05 * rng.random(shape)).astype(np.float32)
        frames[..., 20:23, 30:33] += 0.4
        frames[1:] = 7000 + 400 * frames[1:]  # raw values, with a dead pixel
        frames[1:, :, 5, 5] = 0
        max_error = np.abs(run_export(frames) - deployed(torch.from_numpy(frames)).numpy()).max()
        if max_error > tolerance or np.isnan(max_error):
            raise ValueError(
                f"the exported probabilities differ from the model's by {max_error:.2g} on frames of shape {shape}, "
                f"and the tolerance is {tolerance:g}"
            )


@contextmanager
def _configure_exporter(exporter_name: str) -> Iterator[None]:
    """Silence the exporter's logs and warnings, and convert its errors to a one-line `RunError`."""
    logging.disable(logging.ERROR)
    gc.disable()  # tracing creates millions of long-lived objects
    # Stack traces are slow to capture, and would store this machine's paths in each node.
    previous_trace_setting = graph_config.do_not_emit_stack_traces
    graph_config.do_not_emit_stack_traces = True
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except OSError:
        raise
    except Exception as error:
        raise RunError(f"This model cannot be exported with {exporter_name}: {_format_cause(error)}") from error
    finally:
        logging.disable(logging.NOTSET)
        gc.enable()
        graph_config.do_not_emit_stack_traces = previous_trace_setting


def _format_cause(error: Exception) -> str:
    """Return the first line of the root cause, after the name of the operator if the exporter gives one."""
    root_cause: BaseException = error
    while root_cause.__cause__:
        root_cause = root_cause.__cause__
    message = str(root_cause).strip() or type(root_cause).__name__
    first_line = message.splitlines()[0][:_MAX_CAUSE_LENGTH]
    match = _OPERATOR_PATTERN.search(f"{root_cause}\n{error}")
    if not match:
        return first_line
    operator = next(group for group in match.groups() if group)
    return f"unsupported operator {operator}: {first_line}"
