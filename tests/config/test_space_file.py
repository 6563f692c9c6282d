"""Loading a search space from YAML."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.space_file import load_space


@given(
    prefix=st.sampled_from(["", "\ufeff", "---\n", "# mine\n\n"]),
    line_ending=st.sampled_from(["\n", "\r\n", "  \r\n\r\n", " # note\n"]),
    learning_rate=st.sampled_from(["train.lr: 1e-3", "train: {lr: .001}", "train.lr: '0.001'", "train.lr: 1.0E-3"]),
    steps=st.sampled_from(["1000", "1e3", "1_000", "1000.0"]),
    schedule=st.sampled_from(["1-2-1", "1,2,1", "1, 2, 1", "[1, 2, 1]", "'1-2-1'", "1 2 1", "01-02-01", "[1-2-1]"]),
    boolean=st.sampled_from(["true", "True", "yes", "on", "1"]),
    channels=st.sampled_from(
        ["model.channels: [8, 010, 8]", "model: {channels: [8, 10,]}", "model.channels:\n  - 8\n  - 10"]
    ),
)
def test_equivalent_yaml_gives_same_space(
    tmp_path_factory, prefix, line_ending, learning_rate, steps, schedule, boolean, channels
):
    fixed_lines = [learning_rate, f"train.steps: {steps}", f"model.schedule: {schedule}", f"model.prm: {boolean}"]
    text = "\n".join(["set:", *(f"  {line}" for line in fixed_lines), "search:", f"  {channels}"])
    path = tmp_path_factory.getbasetemp() / "Typed.YAML"
    path.write_bytes((prefix + text.replace("\n", line_ending)).encode())
    space = load_space(path)
    assert space.fixed_params == {"train.lr": 0.001, "train.steps": 1000, "model.schedule": "1-2-1", "model.prm": True}
    assert space.parameters["model.channels"].choice == [8, 10]
