"""PyYAML with the rules of YAML 1.2, by which DVC reads the same files.

`1e-5` is a number, `no` and `1:30` are text, `010` is ten, and a key may not be repeated.
"""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from samebits.base.errors import SamebitsError

_TAG = "tag:yaml.org,2002:"
# The core schema, with the `1_000` and `0b1` that DVC's reader allows as well.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?([0-9][0-9_]*|0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))"
    r"|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if (key.tag, key.value) in seen:
                    problem = f"found the duplicate key {key.value}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add((key.tag, key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that YAML 1.1 or 1.2 would take for something else."""


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = node.value.replace("_", "")
    return int(text, 10 if text.lstrip("+-").isdecimal() else 0)


_Loader.yaml_implicit_resolvers = {}
_Loader.add_constructor(f"{_TAG}int", _integer)
for _kind, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(content: bytes, name: object) -> dict[str, Any]:
    """Return the mapping in `content`. Errors call it `name`."""
    try:
        values = yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        place = str(error).replace("<byte string>", str(name))
        raise SamebitsError(f"{name} is not valid YAML. Correct it here: {place}") from None
    if not isinstance(values, dict):
        raise SamebitsError(f"{name} must hold `key: value` lines.")
    return values


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return parse_yaml(path.read_bytes(), path)
    except FileNotFoundError:
        raise SamebitsError(f"{path} does not exist. Check the name and the folder.") from None


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 4096}
    path.write_bytes(yaml.dump(values, Dumper=_Dumper, encoding="utf-8", **options))
