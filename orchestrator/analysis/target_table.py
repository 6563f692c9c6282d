"""`targets.parquet`: the scores of a cross-domain protocol."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.evaluation.metrics import METRICS
from orchestrator.fileio.ownership import OutputDirectory

TABLE_FILE = "targets.parquet"
_COLUMNS = ["sources", "model", "ranked_on", "target", *METRICS]
_PARQUET_MAGIC = b"PAR1"


class TargetTableDirectory(OutputDirectory):
    def require_writable_table(self) -> None:
        self.require_writable({TABLE_FILE: None})

    def write_table(self, rows: list[dict[str, Any]]) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows), buffer)
        self.write_files({TABLE_FILE: buffer.getvalue().to_pybytes()})

    def is_recognized(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        table = _parse_table(content)
        return table is not None and table.column_names == _COLUMNS and not table.schema.metadata

    def is_damaged(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        return _PARQUET_MAGIC.startswith(content[: len(_PARQUET_MAGIC)]) and _parse_table(content) is None


def _parse_table(content: bytes) -> pa.Table | None:
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read()
    except OSError, ValueError, pa.ArrowException:
        return None
