"""What a run prints besides its progress."""

import logging
import sys
import warnings
from typing import Any

from lit_tennis.core.compiling.compiled import Compiling

LOGGERS = ("pytorch_lightning", "lightning_fabric", "torchrl", "pytorch_lightning.profilers")


def quieten() -> None:
    """Leave out the libraries' chatter, and show each warning as one line."""
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if name.endswith("profilers") else logging.WARNING)
    warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")  # ours is saved after a round
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of a deprecated name in torch
    warnings.filterwarnings("ignore", ".*functional.all_gather is deprecated")  # and another

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"\n{'warning: ' * (not isinstance(message, Compiling))}{message}", file=sys.stderr)

    warnings.showwarning = show
