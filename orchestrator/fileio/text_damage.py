"""Distinguishing a corrupted text file from an edited one."""

import codecs
import re

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def is_damaged_text(content: bytes, expected_content: bytes | None = None) -> bool:
    """Return whether `content` is empty, is binary, or is `expected_content` truncated within a line.

    Deleting the last lines and saving in another encoding are edits.
    """
    if not content:
        return True
    if _CONTROL_BYTE.search(content) and not _is_utf16_text(content):
        return True
    if expected_content is None or not expected_content.startswith(content):
        return False
    remainder = expected_content.removeprefix(content)
    return bool(remainder) and not content.endswith(b"\n") and not remainder.startswith(b"\n")


def _is_utf16_text(content: bytes) -> bool:
    has_byte_order_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_byte_order_mark and "\n" in content.decode("utf-16", errors="replace")
