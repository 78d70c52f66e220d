"""Bringing older checkpoints up to today's format. Each format adds a function here, and a file to the tests."""

from pathlib import Path
from typing import Any

import torch

from lit_tennis.core.errors import reading, require
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.learning.flags import FLAGS

FORMAT_VERSION = 2
ESSENTIAL = {"state_dict", "hyper_parameters", "updates", "support", "policy", "policy_description", "global_step"}


def migrate(checkpoint: Any, name: str, beside: Path | None = None) -> None:
    """In place. `beside` is where the config of the checkpoint's run may lie."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    require(isinstance(version, int), f"{name} is not a lit-tennis checkpoint")
    require(version in (1, FORMAT_VERSION), f"{name} has format version {version}, which needs a newer lit-tennis")
    with reading(name):
        if version == 1:
            _from_format_1(checkpoint, upgraded(read_settings(beside)) if beside and beside.is_file() else None)
        if missing := sorted(ESSENTIAL - set(checkpoint)):
            raise KeyError(missing[0])
    checkpoint["format_version"] = FORMAT_VERSION


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """A run's recorded config. Release 0.2 left out every null, and recorded flags that it ignored and we refuse."""
    if "optimizer" in config.get("model", {}) or "cuda_graphs" not in config.get("model", {}):
        return config
    flags = config.get("trainer", {})
    for flag, (harmless, _) in (FLAGS | {"val_check_interval": ((), "")}).items():
        if flags.get(flag) not in harmless:
            flags.pop(flag, None)
    for section, key in (("run", "eval_every"), ("model", "normalise"), ("data", "shaping")):
        config[section].setdefault(key, None)
    if (task := config["data"].get("task")) and task["class_path"].startswith("lit_tennis."):
        task["init_args"].setdefault("solved_score", None)
    return config


def _from_format_1(checkpoint: dict[str, Any], config: dict[str, Any] | None) -> None:
    """Format 1 holds no settings. They come from its run's config, and without one from the networks' shapes."""
    description, state = checkpoint["policy_description"], checkpoint["state_dict"]
    model = (config or {}).get("model", {}) | {"network": description["network"], **description["options"]}
    checkpoint["knows_settings"] = "algorithm" in model
    if "algorithm" not in model:
        of_critics = [key for key in state if key.startswith("critics.")]
        outputs, arguments = len(state[of_critics[-1]]), {"critics": int(of_critics[-1].split(".")[1]) + 1}
        name, arguments = ("TD3", arguments) if outputs == 1 else ("D4PG", arguments | {"atoms": outputs})
        model["algorithm"] = {"class_path": f"lit_tennis.learning.{name}", "init_args": arguments}
    checkpoint["hyper_parameters"] = model

    algorithm = model["algorithm"].get("init_args", {})
    ends = [algorithm.get(key) for key in ("v_min", "v_max", "atoms")]
    checkpoint["support"] = None if None in ends else torch.linspace(*ends).tolist()

    for optimiser in checkpoint.get("optimizer_states", ()):
        optimiser["param_groups"] = None  # they held nothing, so the learner's own stand
    for value in checkpoint.values():
        if isinstance(value, dict) and "scoreboard" in value:  # the datamodule's, under the name of its class
            del value["updates"]
            value["starts_at_random"] = not (config or {}).get("init")
            value["settings"] = (config or {}).get("data", {})
            frames = value["scoreboard"]["frames"]
            if run := checkpoint.get("callbacks", {}).get("Run"):
                run |= {"config": config, "evaluated_at": frames, "evaluation_owed": False, "reported_at": frames}
