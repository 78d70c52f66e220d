"""A wrong setting, in a line or two. jsonargparse would list every type of a union that the value failed to be."""

import inspect
import re
import typing
from typing import Any

from jsonargparse import Namespace
from jsonargparse.typing import import_object

from lit_tennis.core.describe import class_path, subclasses
from lit_tennis.core.errors import UserError, first_line

KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "tuple": "a list, such as [64, 64]",
    "list": "a list, such as [1, 2]",
    "dict": "lines of `key: value`",
}


def plainly(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, UserError):  # our own message, which the parser may have wrapped
        cause = cause.__cause__ or cause.__context__
    if cause:
        return str(cause)

    text = str(error)
    keys = re.findall(r'[Pp]arser key "([^"]+)"', text)
    key = ".".join(dict.fromkeys(keys)).replace(".init_args", "")
    if missing := re.search(r"arguments are required: ([\w., ]+)|['\"]([\w.]+)['\"] is required", text):
        return f"{key or 'the config'} also needs {missing[1] or missing[2]}."
    if unknown := re.search(
        r"(?:does not accept (?:option|nested key)|Option|Key|[Uu]nrecognized arguments:) '?(?:--)?([\w.]+)", text
    ):
        group = re.search(r"Group '([\w.]+)'", text)
        name = ".".join(filter(None, [key, group and group[1], unknown[1]])).replace(".init_args", "")
        return f"there is no setting {name}. `lit-tennis fit --print_config` lists them all."
    if not key:
        return first_line(error)
    if wrong := re.search(r"Expected a dot import path string: (.*)", text):
        bases = [import_object(path) for path in re.findall(r"<class '(lit_tennis[\w.]+)'>", text)]
        ours = [
            each.__name__
            for base in bases
            for each in subclasses(base)
            if class_path(each).startswith("lit_tennis.") and not inspect.isabstract(each)
        ]
        known = f"Give {', '.join(dict.fromkeys(ours))}, or" if ours else "Give"
        return f"{key}: there is no class {wrong[1][:80]}. {known} a path such as my_module.MyClass."
    reasons = [line.strip(" -") for line in text.splitlines() if line.strip() and not re.search(NOISE, line)]
    expected = re.findall(r"Expected a (?:<class ')?(?:typing\.)?(\w+)", "\n".join(reasons))
    if kinds := list(dict.fromkeys(KINDS[name.lower()] for name in expected if name.lower() in KINDS)):
        given = re.findall(r"(?:Given value|Got value): (.*)", text)
        return f"{key} must be {' or '.join(kinds)}" + (f", not {given[0][:80]}." if given else ".")
    return f"{key}: {reasons[0][:300] if reasons else 'this value does not fit'}"


NOISE = r"[Pp]arser key|Union subtypes|^\s*(Subtypes|Errors|Given value)|NoneType|Problem with given|Expected a path"


def require_values(settings: Namespace, cls: Any, key: str) -> None:
    """jsonargparse lets any setting be null, as a key with no value is."""
    parameters = inspect.signature(cls).parameters
    for name, value in vars(settings).items():
        if isinstance(value, Namespace) and "class_path" in value:
            require_values(value.get("init_args") or Namespace(), import_object(value.class_path), f"{key}.{name}")
        elif value is None and name != "lr" and name in parameters and _needs_a_value(parameters[name]):
            raise UserError(f"{key}.{name} has no value. Give it one, or remove the line.")


def _needs_a_value(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    is_open = hint in (parameter.empty, Any) or isinstance(hint, str) or type(None) in typing.get_args(hint)
    return parameter.default is not None and not is_open
