"""Config files, and those that ship with the package."""

from pathlib import Path

from lit_tennis.core.errors import require

_PACKAGE = Path(__file__).parents[2]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, or clone


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """Find a config from a path, or a preset's name."""
    if (path := Path(name).expanduser()).is_file():
        return path
    require(name in presets(), f"--config {name} is neither a file nor a preset ({', '.join(presets())})")
    return presets()[name]
