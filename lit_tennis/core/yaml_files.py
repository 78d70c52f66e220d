"""YAML as people write it."""

import copy
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.secrets import is_secret

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 50, 100_000
TOO_DEEP = f"YAML may be nested {MOST_DEPTH} levels deep, and may not refer to itself"
SECTIONS = ("trainer", "model", "data", "run")
TAG = "tag:yaml.org,2002:"
TEXT = re.compile(
    r"(config|resume|init|task|unity|ckpt_path|run\.(name|experiment|tracking_uri|tags\..*)"
    r"|data\.(eval_)?task\.(id|path|behaviour|arguments)|data\.(guidance\.path|demonstrations))$"
)
OURS = re.compile(r"(model|data|run)\b(?!.*\.(options|wrappers|dict_kwargs)\b)")  # not passed on to other people's code
LIKELY_CAUSES = {  # of an error, by what the file holds
    "\N{NO-BREAK SPACE}": "It has non-breaking spaces, as text from a web page may: retype them.",
    "^ *\t": "Indent with spaces, and not with tabs.",
    "^```": "Remove the ``` lines that were copied with it.",
    r"[{\[].*[^'\"]\$\{": "Within brackets, put quotes around '${NAME}'.",
    r'"[^"]*\\': "Put a Windows path in single quotes.",
}


class _Loader(yaml.SafeLoader):
    key = ""
    """This is the dotted name of the setting that the document gives, if it is not a whole config."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, which PyYAML would let silently replace the first."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        return super().construct_document(_expanded(node, self.key, 0, itertools.count()))

    def construct_number(self, node: yaml.ScalarNode) -> int | float:
        """With an exponent, a whole number becomes an int, which suits counts and floats alike."""
        number = self.construct_yaml_float(node)
        return int(number) if EXPONENT.match(node.value) and number.is_integer() and abs(number) < 2**53 else number


def _expanded(node: yaml.Node, key: str, depth: int, values: Iterator[int]) -> yaml.Node:
    """Return a copy with its aliases written out, since a value's meaning depends on where it stands."""
    require(depth <= MOST_DEPTH, TOO_DEEP)
    require(next(values) < MOST_VALUES, f"YAML may hold {MOST_VALUES:,} values, with its aliases written out")
    node = copy.copy(node)
    if isinstance(node, yaml.MappingNode):
        node.value = [(name, _expanded(each, _within(key, name), depth + 1, values)) for name, each in node.value]
    elif isinstance(node, yaml.SequenceNode):
        node.value = [_expanded(item, key, depth + 1, values) for item in node.value]
    else:
        _retag(node, key)
    return node


def _within(key: str, name: yaml.Node) -> str:
    if not isinstance(name, yaml.ScalarNode) or "\N{NO-BREAK SPACE}" in name.value:  # which YAML takes for a letter
        raise yaml.MarkedYAMLError(problem="a key must be one word or number", problem_mark=name.start_mark)
    return key if name.value in ("init_args", "<<") else f"{key}.{name.value}".lstrip(".")


def _retag(node: Any, key: str) -> None:
    """Read an unquoted value as the person who typed it meant it, where YAML 1.1 would not."""
    if (node.style is None or key == "format_version") and (kind := node.tag.removeprefix(TAG)) != "null":
        if TEXT.match(key) or kind == "timestamp" or (kind in ("int", "float") and ":" in node.value):  # base 60
            node.tag = TAG + "str"
        elif whole := re.fullmatch(r"([-+]?)0*(\d[\d_]*)", node.value):  # never octal
            node.tag, node.value = TAG + "int", whole[1] + whole[2]
        elif OURS.match(key) and node.value == "None":
            node.tag = TAG + "null"


# YAML 1.1 reads 1e-3 and 1e6 as text.
EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d{1,3}$")
_Loader.add_implicit_resolver(TAG + "float", EXPONENT, list("-+.0123456789"))
_Loader.add_constructor(TAG + "float", _Loader.construct_number)


class _Dumper(yaml.SafeDumper):
    """This quotes text that `load_yaml` would read as something else."""


_Dumper.add_implicit_resolver(TAG + "float", EXPONENT, list("-+.0123456789"))
_Dumper.add_implicit_resolver(TAG + "int", re.compile(r"[-+]?\d[\d_]*$"), list("-+0123456789"))
_Dumper.add_implicit_resolver(TAG + "null", re.compile("None$"), ["N"])


def load_yaml(content: str | bytes, key: str = "") -> Any:
    loader = _Loader(content)
    loader.key = key
    try:
        return loader.get_single_data()
    except RecursionError as error:
        raise UserError(TOO_DEEP) from error


def with_variables(value: Any, key: str = "") -> Any:
    """Replace each value that is written `${NAME}` by that environment variable, read as if it were typed there."""
    if type(value) is dict:
        return {name: with_variables(each, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    if type(value) is list:
        return [with_variables(each, key) for each in value]
    if not (isinstance(value, str) and (name := re.fullmatch(r"\$\{(?:oc\.env:)?(\w+)\}", value))):
        return value
    require(name[1] in os.environ, f"{key} needs the environment variable {name[1]}, which is not set")
    return os.environ[name[1]] if is_secret(key) else typed(os.environ[name[1]], key)


def typed(text: str, key: str) -> Any:
    """Read a value as a file's would be read, except that a name needs no quotes, whatever it holds."""
    if text and (text == "null" or key == "data.task.arguments" or not TEXT.match(key)):
        with suppress(yaml.YAMLError):
            return load_yaml(text, key)
    return text


def dump_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_settings(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"there is no file {path}")
    require(path.stat().st_size <= MOST_BYTES, f"{path} is larger than a config may be, which is {MOST_BYTES:,} bytes")
    try:
        settings = load_yaml(path.read_bytes())
    except UserError as error:
        raise UserError(f"{path} is past a limit: {error}") from error
    except yaml.MarkedYAMLError as error:
        line, text = (mark.line + 1, mark.buffer or "") if (mark := error.problem_mark) else (1, "")
        causes = [cause for sign, cause in LIKELY_CAUSES.items() if re.search(sign, text, re.MULTILINE)]
        raise UserError(" ".join([f"{path} is not valid YAML at line {line}: {error.problem}.", *causes])) from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from error
    require(isinstance(settings, dict) and settings, f"{path} holds no settings: it should be lines of `key: value`")
    for key in SECTIONS:
        require(
            isinstance(settings.get(key), dict | None), f"{path}: `{key}` should be followed by lines of `key: value`"
        )
    # A section whose lines are all commented out reads as null.
    return {key: value for key, value in settings.items() if value is not None or key not in SECTIONS}
