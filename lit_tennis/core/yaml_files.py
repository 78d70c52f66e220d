"""YAML as people write it."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from lit_tennis.core.errors import UserError, require

SECTIONS = ("trainer", "model", "data", "run")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would let a repeated section silently replace the first."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | float:
        """A whole number becomes an int, which suits counts and floats alike."""
        number = Decimal(node.value.replace("_", ""))
        return int(number) if number.adjusted() < 19 and number == number.to_integral_value() else float(number)

    def construct_float(self, node: yaml.ScalarNode) -> int | float:
        return self.construct_number(node) if EXPONENT.match(node.value) else self.construct_yaml_float(node)


# YAML 1.1 reads 1e-3 and 1e6 as text.
EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d{1,3}$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_float)


class _Dumper(yaml.SafeDumper):
    """Quotes text that `load_yaml` would read as a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+.0123456789"))


def load_yaml(content: str | bytes) -> Any:
    return yaml.load(content, _Loader)


def dump_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_settings(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"there is no file {path}")
    try:
        settings = load_yaml(path.read_bytes())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        pasted = error.problem_mark and "\N{NO-BREAK SPACE}" in (error.problem_mark.buffer or "")
        hint = ". It has non-breaking spaces, as text from a web page may: retype them" if pasted else ""
        raise UserError(f"{path} is not valid YAML at line {line}: {error.problem}{hint}") from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from error
    require(isinstance(settings, dict) and settings, f"{path} holds no settings: it should be lines of `key: value`")
    # A section whose lines are all commented out reads as null.
    return {key: value for key, value in settings.items() if value is not None or key not in SECTIONS}
