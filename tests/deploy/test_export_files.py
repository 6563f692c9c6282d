"""`export` replaces earlier exports, and no other file."""

from pathlib import Path

import pytest

import orchestrator
from orchestrator.deploy.export_files import ExportDirectory
from orchestrator.fileio.ownership import MANIFEST_FILE

pytestmark = pytest.mark.usefixtures("format_v1")


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_users_model_is_not_overwritten(name):
    Path("deploy").mkdir()
    Path("deploy", name).write_bytes(b"the user's model")
    with pytest.raises(orchestrator.InputError, match=f"deploy/{name}"):
        orchestrator.export("half_trained", out="deploy")
    assert {path.name: path.read_bytes() for path in Path("deploy").iterdir()} == {name: b"the user's model"}


def test_export_is_replaceable_unless_edited():
    orchestrator.describe("network.py:build")  # registers the custom model, which allows its code to run
    paths = [Path(path) for path in orchestrator.export("custom_network", out="deploy").values()]
    assert len(paths) == 2
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert ExportDirectory(path.parent).has_output(path.name)
        path.write_bytes(content.replace(b"frames", b"images"))
        assert not ExportDirectory(path.parent).has_output(path.name)
        path.write_bytes(content)
    Path("deploy", MANIFEST_FILE).unlink()
    assert all(ExportDirectory(path.parent).has_output(path.name) for path in paths)
