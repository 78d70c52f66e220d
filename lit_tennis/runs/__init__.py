"""Everything around the learning: evaluation, MLflow, checkpoints and statistics."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_tennis.runs.loopback import LoopbackDDP
    from lit_tennis.runs.run import Run

__all__ = ["LoopbackDDP", "Run"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands that train nothing do not wait for Lightning."""
    if name == "Run":
        from lit_tennis.runs.run import Run

        return Run
    if name == "LoopbackDDP":
        from lit_tennis.runs.loopback import LoopbackDDP

        return LoopbackDDP
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
