"""The Trainer's flags that cannot apply to a run of rounds, each with the setting to use in its place."""

import warnings
from typing import Any

from pytorch_lightning import Trainer

from lit_tennis.core.errors import require

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
UNSET_EPOCHS = (None, -1, 1000)  # Lightning turns None into 1000

# The values that ask for nothing, or that work, and what to set otherwise.
FLAGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "gradient_clip_val": ((None, 0), "model.max_grad_norm"),
    "gradient_clip_algorithm": ((None, "norm"), "model.max_grad_norm"),
    "accumulate_grad_batches": ((1,), "data.batch_size"),
    "overfit_batches": ((0,), "data.buffer_size"),
    "min_epochs": ((None, 0), "run.max_frames"),
    "min_steps": ((None, 0), "run.max_frames"),
    "check_val_every_n_epoch": ((None, 1), "run.eval_every"),
    "num_sanity_val_steps": ((0, 2), "run.eval_every"),
    "limit_val_batches": ((0, 1), "run.eval_episodes"),
    "limit_test_batches": ((0, 1), "run.final_episodes"),
}


def require_flags_apply(trainer: Trainer) -> None:
    precision = trainer.precision
    require(precision in PRECISIONS, f"trainer.precision must be one of {', '.join(PRECISIONS)}, not {precision}")
    if trainer.fast_dev_run:  # type: ignore[attr-defined]  # it sets the limits itself
        return
    for flag, (harmless, setting) in FLAGS.items():
        require(getattr(trainer, flag) in harmless, f"trainer.{flag} does not apply here: set {setting}")
    for flag in ("max_epochs", "max_steps", "limit_train_batches"):
        require(getattr(trainer, flag) != 0, f"trainer.{flag} is 0, so nothing would be trained: set run.max_frames")

    if is_default(trainer.limit_train_batches):
        if trainer.max_epochs not in (*UNSET_EPOCHS, 1):
            warnings.warn(
                "A whole run is one epoch, so trainer.max_epochs is never reached: set run.max_frames.", stacklevel=1
            )
    else:
        require(
            trainer.max_epochs not in UNSET_EPOCHS,
            "trainer.limit_train_batches ends a run only with trainer.max_epochs: set that too, or run.max_frames",
        )


def is_default(limit: object) -> bool:
    """To Lightning, 1.0 means all of an epoch, and 1 means one step."""
    return isinstance(limit, float) and limit == 1
