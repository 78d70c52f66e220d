"""Importing what the user has named."""

import functools
import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_tennis.core.errors import UserError, first_line, require


def see_working_folder() -> None:
    """Put the working folder on the import path, as `python -m` does. It comes last, so that it shadows no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_object(path: str, key: str) -> Any:
    """Import what a setting names as `module.Name`."""
    see_working_folder()
    try:
        return pkgutil.resolve_name(":".join(path.rsplit(".", 1)))  # without the colon, it would hide an ImportError
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: {path:.80} cannot be imported: {first_line(error)}") from error


def import_module(name: str) -> ModuleType:
    """Import a module, or a path like `tasks/maze.py`. The working folder comes first, so a file may be `test.py`."""
    path = Path(name.removesuffix(".py")).expanduser()
    is_elsewhere = path.is_absolute() or ".." in path.parts
    name, folder = (path.name, str(path.parent.resolve())) if is_elsewhere else (".".join(path.parts), str(Path.cwd()))
    require(name and not name.startswith("."), f"{path} is not the name of a module")
    see_working_folder()
    importlib.invalidate_caches()  # a notebook may have only just written the file
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # the module's own fault
            raise
        raise UserError(f"there is no module {name}, in {folder} or among the installed packages") from error
    finally:
        sys.path.remove(folder)


def member(module: Any, name: str) -> Any:
    """Return a module's member by its dotted name, or None if there is none."""
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
