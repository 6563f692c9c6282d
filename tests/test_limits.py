"""Input that exceeds a limit is rejected, in a process with limited memory."""

import os
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from tests.helpers import write_dataset

MEMORY_LIMIT_BYTES = 3 * 2**30
DILATED_MODEL = f"{Path(__file__).parents[1]}/examples/dilated.py:build"
# One process for all cases, since each would spend seconds on loading PyTorch.
PROGRAM = """
import sys
from orchestrator.cli import main
for line in sys.stdin:
    sys.argv[1:] = line.strip().split("|")
    try:
        main()
    except SystemExit as error:
        print(f"exit {error.code}", file=sys.stderr)
"""


def overwrite_png_size(path, size):
    """Set the width and the height in a PNG file's header to `size`."""
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", size, size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def run_with_memory_limit(arguments, **options):
    def set_memory_limit():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))

    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread reserves memory that counts
    return subprocess.run(
        [sys.executable, *arguments],
        preexec_fn=set_memory_limit,
        env=environment,
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA has other semantics on other systems")
def test_input_over_each_limit_is_rejected_within_memory_limit(tmp_path):
    for size in (8193, 100_000):
        overwrite_png_size(write_dataset(tmp_path / f"size{size}", 10) / "images/f00.png", size)
    (write_dataset(tmp_path / "listed", 4) / "train.txt").write_text("f00\n" * 3_000_000)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**32)
    nested_aliases = "".join(f"k{index + 1}: &k{index + 1} [{f'*k{index}, ' * 10}]\n" for index in range(12))
    files = {
        "rows.csv": "image,mask\n" + "a,b\n" * 3_000_000,
        "long.yaml": "#" * 2**21,
        "deep.yaml": "- " * 500_000,
        "wide.yaml": f"[{'1,' * 400_000}]",
        "laughs.yaml": f"k0: &k0 x\n{nested_aliases}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    cases = {
        "data|check|size8193": "67,108,864 pixels",
        "data|check|size100000": "67,108,864 pixels",
        "data|check|listed": "1,000,000 frames",
        "data|check|rows.csv": "1,000,000 frames",
        "data|check|huge.csv": "268,435,456 bytes",
        "spaces|long.yaml": "1,048,576 bytes",
        "spaces|deep.yaml": "20 levels",
        "spaces|wide.yaml": "100,000 values",
        "spaces|laughs.yaml": "100,000 values",
        f"describe|rfonet|--set|model.schedule={'1-' * 100_000}1": "at most 64 steps",
        "describe|rfonet|--set|model.channels=256": "1024 channels",
        f"describe|{DILATED_MODEL}|--set|model.width=5300": "250,000,000 parameters",
        f"train|{DILATED_MODEL}|--out|run|--set|model.depth=1e9|--set|model.growth=1": "20,000 tensors",
    }
    result = run_with_memory_limit(["-c", PROGRAM], input="\n".join(cases), cwd=tmp_path)
    *messages, remainder = result.stderr.split("exit 2\n")
    assert (len(messages), remainder) == (len(cases), "")
    for message, limit in zip(messages, cases.values(), strict=True):
        assert limit in message


def test_cache_file_larger_than_memory_opens(tiny_dataset, tmp_path):
    program = f"""
import pathlib, orchestrator.data.dataset as dataset, orchestrator.data.frames as frames
content = dataset.load_datasets({str(tiny_dataset)!r})[0].splits["train"].path.read_bytes()
with open("large.arrow", "wb") as file:
    file.write(content)
    file.seek({2 * MEMORY_LIMIT_BYTES})
    file.write(content)  # for its footer
print(len(frames.Frames.from_path(pathlib.Path("large.arrow"))))
"""
    assert run_with_memory_limit(["-c", program], cwd=tmp_path).stdout == "30\n"
