"""Importing what the user has named."""

import functools
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_tennis.core.errors import UserError


def see_working_folder() -> None:
    """`python -m` does, and an installed command does not. It comes last, so that its files shadow no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_module(name: str) -> ModuleType:
    """The working folder comes first here, so that a file may be called `test.py`. `tasks/maze.py` also works."""
    name = ".".join(Path(name.removesuffix(".py")).parts)
    see_working_folder()
    importlib.invalidate_caches()  # a notebook may have only just written the file
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError) as error:
        if name and not f"{name}.".startswith(f"{getattr(error, 'name', '')}."):  # the module's own fault
            raise
        raise UserError(f"there is no module {name}, in {folder} or among the installed packages") from error
    finally:
        sys.path.remove(folder)


def member(module: Any, name: str) -> Any:
    """None if there is no such thing. The name may have dots."""
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
