"""The configs that ship with the package."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.core.errors import require
from lit_tennis.core.yaml_files import read_settings

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, or clone
AUTO = "d4pg_auto"


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """A path, or a preset's name."""
    if (path := Path(name).expanduser()).is_file():
        return path
    require(name in presets(), f"--config {name} is neither a file nor a preset ({', '.join(presets())})")
    return presets()[name]


def check_files(arguments: Sequence[str]) -> None:
    """So that a file that cannot be read is refused at once, and not after torch has loaded."""
    parser = argparse.ArgumentParser("lit-tennis", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    for name in parser.parse_known_args(arguments)[0].config:
        read_settings(find_config(name))
