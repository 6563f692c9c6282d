"""Custom models with the kinds of outputs and layers that published models have."""

import copy
import json
import textwrap

import pytest
import torch

import orchestrator
from orchestrator import InputError
from orchestrator.config.custom_models import register_model
from orchestrator.config.schema import resolve_config
from orchestrator.fileio.migrations import migrate_config
from orchestrator.inference.model_file import load_model

TEMPLATE = """import torch
from torch import nn
from torch.nn import functional as F

def block(inputs):
    layers = [nn.Conv2d(inputs, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(8), nn.ReLU())

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.deep = block(1), block(8)
        self.a, self.b, self.pair, self.fuse = (nn.Conv2d(*sizes, 1) for sizes in [(8, 1), (8, 1), (8, 2), (2, 1)])
        self.fuse.weight.data.fill_(0.5)
{setup}

    def forward(self, frames):
        x = self.stem(frames)
{body}

def build({arguments}):
    return Network()
"""
POOLED_GATE = "self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.Sigmoid())"
PROBABILITY_BODIES = {
    "sigmoid": "return self.a(x).sigmoid()",
    "in-place sigmoid": "return self.a(x).sigmoid_()",
    "clamped": "return torch.sigmoid(self.a(x)).clamp(1e-4, max=1 - 1e-4)",
    "mean": "return torch.stack([self.a(x).sigmoid(), self.b(x).sigmoid()]).mean(0).clamp(0.01, 0.99)",
    "tanh": "return (self.a(x).tanh() + 1) / 2",
    "softmax": "return self.pair(x).softmax(1)",
    "softmax channel": "return F.softmax(self.pair(x), dim=1)[:, 1]",
    "log softmax": "return F.log_softmax(self.pair(x), 1)",
    "log sigmoid": "return F.logsigmoid(self.a(x))",
}
# The body of `forward`, the rest of `__init__`, and the prediction's expected path and kind.
MODEL_CASES = {
    name: (body, "", "0", "log_probabilities" if name.startswith("log") else "probabilities")
    for name, body in PROBABILITY_BODIES.items()
} | {
    "two-class logits": ("return self.pair(x)", "", "0", "logits"),
    "sigmoid in eval": ("return self.a(x) if self.training else self.a(x).sigmoid()", "", "0", "probabilities"),
    "deepest last": ("return [self.a(x).sigmoid(), self.b(self.deep(x)).sigmoid()]", "", "1", "probabilities"),
    "fused first": (
        "s = [self.a(x), self.b(x)]\nreturn self.fuse(torch.cat(s, 1)).sigmoid(), *s",
        "",
        "0",
        "probabilities",
    ),
    "gated by second": ("e = self.b(x).sigmoid()\nreturn self.a(x * e + x), e", "", "0", "logits"),
    "edge branch": ("return self.a(x), self.edge(self.deep(x))", "self.edge = nn.Conv2d(8, 1, 1)", "0", "logits"),
    "list in training": ("return [self.b(x), self.a(x)] if self.training else self.a(x)", "", "0", "logits"),
    "nested": (
        "return {'loss': x.mean(), 'x': [x, None], 'maps': [self.b(self.deep(F.max_pool2d(x, 2))), self.a(x)]}",
        "",
        "maps.1",
        "logits",
    ),
    "logits and probabilities": ("y = self.a(x)\nreturn y.sigmoid(), y, (y > 0).float()", "", "1", "logits"),
    "pooled norm": ("return self.a(x * self.gate(x)).sigmoid()", POOLED_GATE, "0", "probabilities"),
    "stored activations": ("self.x, self.all = x, {'x': [x]}\nreturn self.a(self.x)", "", "0", "logits"),
    "closure": ("return self.head(x)", "self.head = lambda x: self.a(x)", "0", "logits"),
    "lazy": ("return self.a(x)", "self.stem[0] = nn.LazyConv2d(8, 3, padding=1)", "0", "logits"),
    "three channels": ("return self.a(x)", "self.stem = block(3)", "0", "logits"),
}
TWO_HEADS = "return {'first': self.a(x), 'rest': [None, self.b(x)]}"


def register_template_model(directory, body, setup="", arguments=""):
    body = textwrap.indent(body, " " * 8)
    setup = textwrap.indent(setup, " " * 8)
    (directory / "net.py").write_text(TEMPLATE.format(body=body, setup=setup, arguments=arguments))
    return register_model(f"{directory}/net.py:build")


def build_model(name, **values):
    overrides = {f"model.{key}": value for key, value in values.items()}
    return resolve_config({"model.name": name} | overrides).model.build_model()


def train_model(name, data, output_directory):
    values = {"train.steps": 60, "train.batch_size": 4, "train.crop": 16, "train.lr": 0.1}
    return orchestrator.train(name, data=data, out=output_directory, seed=1, set=values, threads=1, quiet=True)


@pytest.mark.parametrize("case", MODEL_CASES)
def test_model_learns_from_measured_prediction(case, tiny_dataset, tmp_path):
    body, setup, expected_path, expected_kind = MODEL_CASES[case]
    name = register_template_model(tmp_path, body, setup)
    frozen_config = resolve_config({"model.name": name}).freeze_measurements().to_flat()
    assert (frozen_config["model.output"], frozen_config["model.output_kind"]) == (expected_path, expected_kind)
    assert train_model(name, tiny_dataset, tmp_path / "run")["iou"] > 0.8
    assert orchestrator.evaluate(tmp_path / "run")["iou"] > 0.8


@pytest.mark.parametrize("is_bfloat16", [False, True])
@pytest.mark.parametrize("bias", [-200.0, 200.0])
@pytest.mark.parametrize("case", PROBABILITY_BODIES)
def test_saturated_output_has_gradient_of_logit(case, bias, is_bfloat16, tmp_path):
    network = build_model(register_template_model(tmp_path, PROBABILITY_BODIES[case]))
    biases = [head.bias for head in (network.inner.a, network.inner.b, network.inner.pair)]
    for head_bias in biases:
        head_bias.data[-1] = bias
    with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
        logits = network(torch.rand(1, 1, 32, 32))
    gradients = torch.autograd.grad(logits.mean(), biases, materialize_grads=True)
    assert (logits * bias > 0).all()
    assert sum(gradient[-1] for gradient in gradients).item() == pytest.approx(2 if case == "tanh" else 1, rel=0.25)


@pytest.mark.parametrize(("case", "map_count"), [("fused first", 3), ("nested", 2), ("edge branch", 1)])
def test_only_mask_outputs_are_supervised(case, map_count, tmp_path):
    network = build_model(register_template_model(tmp_path, *MODEL_CASES[case][:2]))
    assert network(torch.rand(2, 1, 20, 45)).shape == (2, map_count, 20, 45)


@pytest.mark.parametrize("case", ["sigmoid", "mean", "softmax", "deepest last"])
def test_heads_start_near_foreground_prior(case, tmp_path):
    logits = build_model(register_template_model(tmp_path, *MODEL_CASES[case][:2]))(torch.randn(2, 1, 32, 32))
    assert logits.mean(dim=(0, 2, 3)).tolist() == pytest.approx([-4.6] * logits.shape[1], abs=1.5)


def test_explicitly_initialized_head_is_not_shifted(tmp_path):
    assert (
        build_model(register_template_model(tmp_path, "return self.a(x)", "self.a.bias.data.fill_(-7)")).inner.a.bias
        == -7
    )


def test_logits_that_start_between_0_and_1_are_not_probabilities(tmp_path):
    name = register_template_model(
        tmp_path, "return self.a(x)", "self.a.weight.data.zero_(); self.a.bias.data.fill_(0.5)"
    )
    assert resolve_config({"model.name": name}).freeze_measurements().to_flat()["model.output_kind"] == "logits"


def test_nearly_constant_output_is_not_selected(tmp_path):
    name = register_template_model(tmp_path, "y = self.a(x)\nreturn [1e-4 * y - 20, y]")
    assert resolve_config({"model.name": name}).freeze_measurements().to_flat()["model.output"] == "1"


@pytest.mark.parametrize(("arguments", "key"), [("", "output"), ("output=3", "output_")])
def test_ambiguous_prediction_requires_output_key(arguments, key, tmp_path):
    name = register_template_model(tmp_path, TWO_HEADS, arguments=arguments)
    with pytest.raises(InputError, match=rf"--set model.{key}=VALUE. Choose from: first, rest.1"):
        orchestrator.train(name, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match=rf"model.{key}=-1 is not a map .* Choose from: first, rest.1"):
        orchestrator.describe(name, set={f"model.{key}": -1})
    network = build_model(name, **{key: "rest.-1"}).eval()
    frames = torch.rand(1, 1, 32, 32)
    assert torch.equal(network(frames), network.inner(frames)["rest"][1])


def test_sweep_plan_requires_output_key_for_ambiguous_prediction(create_plan, tmp_path):
    register_template_model(tmp_path, "return self.a(x), self.b(x)")
    space = "search: {train.lr: [0.01, 0.1]}\nset: {model.name: net.py:build%s}"
    with pytest.raises(InputError, match="Choose from: 0, 1"):
        create_plan(space % "")
    configs = create_plan(space % ", model.output: -1").example_configs
    assert {config.to_flat()["model.output"] for config in configs} == {"-1"}


def test_non_negative_output_requires_output_kind(tmp_path):
    name = register_template_model(tmp_path, "return self.a(x).relu()")
    with pytest.raises(InputError, match=r"never negative .* model.output_kind"):
        orchestrator.describe(name)
    assert build_model(name, output_kind="logits")(torch.rand(1, 1, 32, 32)).min() >= 0


def test_functional_pooled_norm_requires_two_images(tmp_path):
    body = "g = F.batch_norm(x.mean((2, 3), True), torch.zeros(8), torch.ones(8), training=self.training)"
    name = register_template_model(tmp_path, f"{body}\nreturn self.a(x + g)")
    assert resolve_config({"model.name": name}).model.get_min_image_count() == 2


def test_deepcopy_shares_no_weights_with_original(tmp_path):
    network = build_model(register_template_model(tmp_path, *MODEL_CASES["closure"][:2])).eval()
    frames = torch.rand(1, 1, 32, 32)
    expected = network(frames)
    duplicate = copy.deepcopy(network)
    network.inner.a.bias.data += 1
    assert torch.equal(duplicate(frames), expected)


def test_model_with_plain_tensors_runs_on_meta_device(tmp_path):
    body = (
        "x = x * self.scale + self.offsets['all'][0] + torch.ones(x.shape)\nreturn self.a(x).sigmoid().clamp(0.01, 1)"
    )
    setup = "self.scale, self.offsets = torch.ones(8, 1, 1), {'all': (torch.ones(8, 1, 1),)}"
    network = build_model(register_template_model(tmp_path, body, setup)).to("meta")
    assert network(torch.empty(1, 1, 32, 32, device="meta")).is_meta


def test_adapted_model_is_exported(tiny_dataset, tmp_path):
    body = "self.x = x * self.gate(x)\nreturn {'side': self.pair(x), 'out': self.pair(self.deep(self.x)).softmax(1)}"
    train_model(
        register_template_model(tmp_path, body, f"{POOLED_GATE}\nself.stem = block(3)"), tiny_dataset, tmp_path / "run"
    )
    assert set(orchestrator.export(tmp_path / "run")) == {"onnx", "pt2"}  # it compares both with the model


@pytest.mark.parametrize("stored_arguments", [{}, {"model.output": 3}])
def test_migrated_config_reads_first_map_as_logits(stored_arguments, tmp_path):
    body = "return [self.a(x).sigmoid().clamp(0, 1), self.b(self.deep(x))]"
    name = register_template_model(tmp_path, body, arguments="output=3" if stored_arguments else "")
    network = resolve_config(migrate_config({"model.name": name} | stored_arguments)).model.build_model().eval()
    frames = torch.rand(1, 1, 32, 32)
    assert torch.equal(network(frames), network.inner(frames)[0])


def test_migration_leaves_built_in_model_config_unchanged():
    assert migrate_config({"model.name": "rfonet"}) == {"model.name": "rfonet"}


def test_format_v1_run_keeps_model_name_and_scores(format_v1):
    name = register_model("network.py:build")
    assert load_model(format_v1 / "custom_network/model.safetensors").config.model.name == name
    expected = json.loads((format_v1 / "expected.json").read_bytes())["custom_network"]["test"]
    assert orchestrator.evaluate("custom_network", data="frames8")["iou"] == pytest.approx(expected["iou"])
