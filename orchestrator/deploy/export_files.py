"""Recognizing exported models by content."""

import io
import zipfile

import onnx

from orchestrator.fileio.ownership import OutputDirectory

# Both exporters store the class of the traced module with each node.
_TRACED_CLASS = b"orchestrator.deploy.deployed.Deployed"
_ONNX_PRODUCER = "pytorch"
_ZIP_MAGIC = b"PK\x03\x04"


class ExportDirectory(OutputDirectory):
    def is_recognized(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        if _TRACED_CLASS not in content:
            return False
        if name.endswith(".pt2"):
            return zipfile.is_zipfile(io.BytesIO(content))
        model = _parse_onnx(content)
        if model is None or model.producer_name != _ONNX_PRODUCER:
            return False
        return [value.name for value in (*model.graph.input, *model.graph.output)] == ["frames", "probability"]

    def is_damaged(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        if not content:
            return True
        if name.endswith(".pt2"):
            return content.startswith(_ZIP_MAGIC) and not zipfile.is_zipfile(io.BytesIO(content))
        return _ONNX_PRODUCER.encode() in content[:32] and _parse_onnx(content) is None


def _parse_onnx(content: bytes) -> onnx.ModelProto | None:
    try:
        return onnx.load_model_from_string(content)
    except Exception:  # the error's class is that of onnx's serialization library
        return None
