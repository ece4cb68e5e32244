"""Parameter files, in YAML or JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tpsbook._errors import InputError


def read_file(path: Path) -> dict[str, Any]:
    """A YAML or JSON parameter file. Values stay text, so that `3.10` and `no` keep their sense."""
    try:
        content = yaml.load(path.read_bytes(), _TextLoader)
    except OSError as error:
        raise InputError(f"Cannot read the parameter file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        problem = getattr(error, "problem", None) or "it is not text"
        raise InputError(f"{path} is not valid YAML or JSON{where}: {problem}.") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold NAME: VALUE lines.")
    return content or {}


def section(content: Mapping[str, Any], chapter: str) -> dict[str, Any]:
    """What a parameter file sets under a chapter's name."""
    values = content.get(chapter) or {}
    if not isinstance(values, dict):
        raise InputError(f"In the parameter file, {chapter} must hold NAME: VALUE lines.")
    return values


class _TextLoader(yaml.BaseLoader):
    """Refuses a repeated name, whose first value YAML would drop in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a name is set twice", problem_mark=node.start_mark)
        return mapping
