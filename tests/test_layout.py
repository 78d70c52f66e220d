"""Imports point down."""

import ast

from tests.helpers import ROOT

PACKAGE = ROOT / "lit_tennis"
ENTRY_POINTS = {
    "__init__",
    "__main__",
    "fit",
    "evaluate",
    "export",
    "watch",
    "record",
    "compare",
    "sweep",
    "compat",
    "interop",
}
LAYERS = ["cli", "studies", "runs", "learning", "experience", "envs", "policy", "tennis", "core"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_root_holds_only_the_entry_points():
    assert {path.stem for path in PACKAGE.glob("*.py")} == ENTRY_POINTS
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_no_layer_imports_one_above_it():
    for number, layer in enumerate(LAYERS):
        allowed = tuple(f"lit_tennis.{name}" for name in [*LAYERS[number:], "__version__"])
        for path in (PACKAGE / layer).rglob("*.py"):
            upward = [
                name for name in imports_of(path) if name.startswith("lit_tennis") and not name.startswith(allowed)
            ]
            assert not upward, path


def test_a_learner_knows_its_data_only_by_what_passes_between_them():
    passing = ("Experience", "rounds", "returns", "replay.views")
    for path in (PACKAGE / "learning").glob("*.py"):
        for name in imports_of(path):
            if name.startswith("lit_tennis.experience"):
                assert name.removeprefix("lit_tennis.experience.").startswith(passing), path
