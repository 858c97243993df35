"""The YAML dialect of configs: which Python types it stores, and how each is spelled."""

import re
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml

STANDARD_PREFIX = "tag:yaml.org,2002:"  # Written as `!!`.
_DTYPES = [np.dtype(code) for code in "?efd" + np.typecodes["Integer"] + np.typecodes["UnsignedInteger"]]


def _construct_numpy(dtype: np.dtype, value: Any) -> Any:
    array = np.array(value, dtype)
    return array if isinstance(value, list) else array[()]


# For each tag: the type of the untagged value, and the function that converts it.
CONSTRUCTORS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    f"{STANDARD_PREFIX}seq": (list, list),
    f"{STANDARD_PREFIX}map": (dict, dict),
    f"{STANDARD_PREFIX}set": (dict, set),
    f"{STANDARD_PREFIX}python/tuple": (list, tuple),  # As `yaml.dump` writes it.
    "!tuple": (list, tuple),
    "!set": (list, set),
    "!frozenset": (list, frozenset),
    "!ordered_dict": (dict, OrderedDict),
    "!path": (str, Path),
} | {f"!{dtype.name}": (list | int | float, partial(_construct_numpy, dtype)) for dtype in _DTYPES}


class Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, `010` as ten, and `12:30` or a date as text. YAML 1.1 does otherwise."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class Dumper(yaml.SafeDumper):
    """Quotes the text that `Loader` would take for something else, and keeps lists on one line.

    Representers match exact types, so a subclass raises TypeError and is never stored as its base class.
    """

    yaml_representers: ClassVar[dict[Any, Any]] = {
        kind: yaml.SafeDumper.yaml_representers[kind]
        for kind in (type(None), bool, int, float, str, bytes, dict)
    }

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _name, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false|yes|no|on|off",
    "int": r"[-+]?([0-9]+(_[0-9]+)*|0x[0-9a-f]+|0b[01]+)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(_[0-9]+)*(\.[0-9]*)?)(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": "<<",
}.items():
    for _class in (Loader, Dumper):
        _class.add_implicit_resolver(STANDARD_PREFIX + _name, re.compile(f"^(?:{_pattern})$", re.I), None)
Loader.add_constructor(
    f"{STANDARD_PREFIX}int", lambda _, node: int(node.value, 0 if re.search("[xXbB]", node.value) else 10)
)


def _represent_numpy(dumper: Dumper, value: Any) -> yaml.Node:
    is_shape_lost = isinstance(value, np.ndarray) and (not value.shape or 0 in value.shape[:-1])
    if value.dtype not in _DTYPES or is_shape_lost:
        raise TypeError(f"an array of {value.dtype} with shape {value.shape}")
    node = dumper.represent_data(value.tolist())
    node.tag = f"!{value.dtype.name}"
    return node


def _reject_value(dumper: Dumper, value: Any) -> yaml.Node:
    raise TypeError(f"a value of type {type(value).__name__}")


_REPRESENTERS: dict[Any, Callable[[Dumper, Any], yaml.Node]] = {
    list: lambda dumper, items: dumper.represent_sequence(f"{STANDARD_PREFIX}seq", items, True),
    tuple: lambda dumper, items: dumper.represent_sequence("!tuple", items, True),
    set: lambda dumper, items: dumper.represent_sequence("!set", sorted(items, key=repr), True),
    frozenset: lambda dumper, items: dumper.represent_sequence("!frozenset", sorted(items, key=repr), True),
    OrderedDict: lambda dumper, items: dumper.represent_mapping("!ordered_dict", items),
    type(Path()): lambda dumper, path: dumper.represent_scalar("!path", str(path)),
    None: _reject_value,
} | dict.fromkeys([np.ndarray, *(dtype.type for dtype in _DTYPES)], _represent_numpy)
Dumper.yaml_representers |= _REPRESENTERS
