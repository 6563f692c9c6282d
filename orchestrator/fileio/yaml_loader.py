"""Reading YAML with size limits. Every scalar stays a string: YAML would read `1e-3` as a string, and `010` as 8."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_NESTING = 20
_NESTING_MESSAGE = f"the file exceeds the limit of {MAX_NESTING} levels of nesting."


def read_yaml(path: Path) -> Any:
    """Return the content as dicts, lists and strings. The caller adds the file's name to an `InputError`."""
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise InputError(f"the file has {size:,} bytes, which exceeds the limit of {MAX_BYTES:,} bytes.")
    content = path.read_bytes()
    try:
        _validate_nesting(content)
        root = yaml.compose(content, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"the file is not valid YAML: {cause}") from None
    if not root:
        raise InputError("the file is empty.")
    return _convert_node(root, value_counter=count(1), depth=0)


def _validate_nesting(content: bytes) -> None:
    """Check the depth without recursion, because `yaml.compose` recurses in C and could overflow the stack."""
    depth = 0
    for event in yaml.parse(content, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_NESTING:
            raise InputError(_NESTING_MESSAGE)


def _convert_node(node: yaml.Node, value_counter: Iterator[int], depth: int) -> Any:
    """Return the value of `node`. The limits apply after expanding aliases, which can repeat a node or form a cycle."""
    if next(value_counter) > MAX_VALUES:
        raise InputError(f"the file exceeds the limit of {MAX_VALUES:,} values.")
    if depth > MAX_NESTING:
        raise InputError(_NESTING_MESSAGE)
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, value_counter, depth + 1) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    mapping = {}
    for key_node, value_node in node.value:
        key = str(_convert_node(key_node, value_counter, depth + 1))
        if key in mapping:
            raise InputError(f"line {key_node.start_mark.line + 1} gives {key} a second time.")
        mapping[key] = _convert_node(value_node, value_counter, depth + 1)
    return mapping
