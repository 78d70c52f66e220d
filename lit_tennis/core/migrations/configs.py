"""Configs. Until format 3 they had no version, and what they left out was tuned for Tennis."""

import copy
from typing import Any

from lit_tennis.core.errors import require

FORMAT_VERSION = 4

OLD_LEARNING = {"climb_all_critics": False, "precondition": False, "relative_goals": False}
OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "trainer": {"accelerator": "auto"},
    "model": {
        "normalise": None,
        "scale_rewards": False,
        "policy_per": "spaces",
        "tau": 0.02,
        "actor_lr": 1e-3,
        "critic_lr": 1e-3,
        "lr_half_life": None,
        "weight_decay": 0.0,
        "compile": False,
        "action_penalty": 1e-4,
        **OLD_LEARNING,
    },
    "data": {
        "steps_per_round": 8,
        "random_frames": 2_000,
        "random_hold": 1.0,
        "updates_per_frame": 0.0625,
        "batch_size": 256,
        "buffer_size": 500_000,
        "n_step": 5,
        "recency": 0.0,
        "self_play": None,
        "hindsight": False,
    },
    "run": {"max_frames": 200_000, "eval_every": 20_000, "eval_episodes": 32, "final_episodes": 100},
}
OLD_PARTS = {
    ("model", "algorithm"): "lit_tennis.learning.D4PG",
    ("model", "network"): "lit_tennis.policy.MLP",
    ("data", "task"): "lit_tennis.envs.Tennis",
    ("data", "noise"): "lit_tennis.experience.Gaussian",
}
OLD_ARGUMENTS: dict[str, dict[str, Any]] = {
    "D4PG": {"v_min": -0.1, "v_max": 0.5, "atoms": 51, "critics": 1, "target_noise": 0.0},
    "TD3": {"target_noise": 0.1},
    "MLP": {"layer_norm": False, "activation": "relu"},
    "Tennis": {"courts": 16},
    "Duel": {"courts": 16},
    "Gaussian": {"scale": 0.3},
}
# Release 0.2 recorded these, and ignored them. Since then they are refused, unless they ask for nothing.
IGNORED_FLAGS = (
    *("gradient_clip_val", "gradient_clip_algorithm", "accumulate_grad_batches", "overfit_batches", "min_epochs"),
    *("min_steps", "check_val_every_n_epoch", "num_sanity_val_steps", "val_check_interval", "limit_test_batches"),
)


def upgraded_config(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a file that the user has named. With no version it is today's, unless it is a run's whole record."""
    version, config = config.get("format_version"), _without_removed_settings(config)
    if version is None:
        return upgraded_record(config) if _is_whole(config) else config
    require(
        version in range(1, FORMAT_VERSION + 1), f"{name} has format version {version}, which needs a newer lit-tennis"
    )
    if version == FORMAT_VERSION:
        return config
    config = _with_moved_keys(config)
    if _is_whole(config):
        keep_decay(config["model"])
    had_autos_defaults = version >= 3 or (config.get("task") and "algorithm" not in config["model"])
    return (config if had_autos_defaults else with_old_defaults(config)) | {"format_version": FORMAT_VERSION}


def upgraded_record(config: dict[str, Any], agents: int | None = None) -> dict[str, Any]:
    """Return the config that a run recorded. `agents` is the number on each of its courts, if that is known."""
    if "format_version" in config:
        return upgraded_config(config, "this run's config")
    config = _with_moved_keys(_without_removed_settings(config))
    flags, task = config["trainer"], config["data"].get("task")
    for flag in (*IGNORED_FLAGS, *["limit_val_batches"] * bool(flags.get("limit_val_batches"))):
        flags.pop(flag, None)
    if _is_whole(config):  # release 0.2 left out every null
        config["run"].setdefault("eval_every", None)
        config["data"].setdefault("shaping", None)
        if task and task["class_path"].rpartition(".")[2] in ("Tennis", "Gymnasium", "Unity"):
            task["init_args"].setdefault("solved_score", None)
    keep_court_size(task, agents)
    respell_wrappers(task)
    keep_decay(config["model"])
    return with_old_defaults(config) | {"format_version": FORMAT_VERSION}


def with_old_defaults(config: dict[str, Any]) -> dict[str, Any]:
    config = config | {section: OLD_DEFAULTS[section] | config.get(section, {}) for section in OLD_DEFAULTS}
    for (section, name), default in OLD_PARTS.items():
        if name != "task" or not config.get("task"):
            config[section][name] = with_old_arguments(config[section].get(name) or default, default)
    return config


def with_old_arguments(part: str | dict[str, Any], default: str) -> dict[str, Any]:
    part = {"class_path": part} if isinstance(part, str) else part
    path = part.get("class_path", default)
    given = part.get("init_args") or {} if {"class_path", "init_args"} & set(part) else part
    is_ours = "." not in path or path.startswith("lit_tennis.")
    return {"class_path": path, "init_args": OLD_ARGUMENTS.get(path.rpartition(".")[2] if is_ours else "", {}) | given}


def keep_court_size(task: dict[str, Any] | None, agents: int | None) -> None:
    """Fix a Unity scene's number of agents on a court, since its courts did not yet follow its groups."""
    if task and task["class_path"] == "lit_tennis.envs.Unity" and not task["init_args"].get("agents"):
        task["init_args"]["agents"] = agents


def respell_wrappers(task: dict[str, Any] | None) -> None:
    """A wrapper could also be written as Lightning writes a class, and with a colon after its module."""
    wrappers = (task or {}).get("init_args", {}).get("wrappers") or []
    for place, each in enumerate(wrappers):
        if isinstance(each, dict) and "class_path" in each:
            each = {each["class_path"]: each.get("init_args")}
        is_bare = isinstance(each, str)
        wrappers[place] = each.replace(":", ".") if is_bare else {k.replace(":", "."): v for k, v in each.items()}


def keep_decay(model: dict[str, Any]) -> None:
    """Until format 4, the learner's weight decay replaced that of another optimiser."""
    if isinstance(model.get("optimizer"), dict) and model.get("weight_decay"):
        model["optimizer"].get("init_args", {}).pop("weight_decay", None)


def in_turn(settings: Any) -> Any:
    """Until format 4, `side_by_side` could be `auto`, which played just what taking turns does."""
    if type(settings) is not dict:
        return settings
    return {
        key: False if each == "auto" and str(key).endswith("side_by_side") else in_turn(each)
        for key, each in settings.items()
    }


def drop_switches(data: dict[str, Any], prefix: str = "") -> None:
    """Two settings told tasks apart, and rules that follow the play have replaced them."""
    if data.pop(f"{prefix}max_held_actions", None) is not None and data.get(f"{prefix}random_hold") != 1:
        data[f"{prefix}random_hold"] = "auto"
    if data.pop(f"{prefix}n_step_if_endless", None) == 1 and data.get(f"{prefix}n_step") != 1:
        data[f"{prefix}n_step"] = "auto"


def _without_removed_settings(config: dict[str, Any]) -> dict[str, Any]:
    drop_switches(config := in_turn(config), "data.")
    if isinstance(config.get("data"), dict):
        drop_switches(config["data"])
    config.pop("model.averaging", None)  # until format 4, the policy could be a moving average of the actor
    if isinstance(config.get("model"), dict):
        config["model"].pop("averaging", None)
    return config


def _with_moved_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy that has every section, and each setting within its own."""
    moved: dict[str, Any] = {section: {} for section in OLD_DEFAULTS}
    for key, value in copy.deepcopy(config).items():
        section, _, name = f"model.{key}".partition(".") if key in ("optimizer", "lr_scheduler") else key.partition(".")
        if section in OLD_DEFAULTS:
            moved[section] |= {name: value} if name else value
        else:
            moved[key] = value
    return moved


def _is_whole(config: dict[str, Any]) -> bool:
    """Return whether a config is a run's record. Every release has recorded these keys, and nobody writes them all."""
    run, model = config.get("run", {}), config.get("model", {})
    return {"threads", "log_every", "checkpoint_every", "experiment"} <= set(run) and "wait_for_frames" in model
