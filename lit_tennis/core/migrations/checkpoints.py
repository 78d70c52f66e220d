"""Checkpoints, one format at a time."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lit_tennis.core.errors import reading, require
from lit_tennis.core.metrics import SCORE
from lit_tennis.core.migrations.configs import (
    FORMAT_VERSION,
    OLD_LEARNING,
    drop_switches,
    in_turn,
    keep_court_size,
    keep_decay,
    respell_wrappers,
    upgraded_record,
    with_old_defaults,
)
from lit_tennis.core.migrations.policies import keep_inputs, rename_agents, upgraded_description, upgraded_weights
from lit_tennis.core.spaces import Spaces, narrow_radius_
from lit_tennis.core.yaml_files import read_settings

ESSENTIAL = {"state_dict", "hyper_parameters", "updates", "support", "policy", "policy_description", "global_step"}
NETWORKS = ("policy.", "critics.", "target_actor.", "target_critics.", "state_normaliser.")
COLUMNS = ("observation", "action", "reward", "discount", "next_observation")


def migrate(checkpoint: Any, name: str, beside: Path | None = None) -> None:
    """Bring a checkpoint to today's format, in place. `beside` is where the config of the checkpoint's run may lie."""
    version: Any = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    require(isinstance(version, int), f"{name} is not a lit-tennis checkpoint")
    require(1 <= version <= FORMAT_VERSION, f"{name} has format version {version}, which needs a newer lit-tennis")
    with reading(name):
        checkpoint["policy_description"] = upgraded_description(checkpoint["policy_description"])
        if version <= 1:
            _from_format_1(checkpoint, upgraded_record(read_settings(beside)) if beside and beside.is_file() else None)
        if version <= 2:
            _from_format_2(checkpoint)
        if version <= 3:
            _from_format_3(checkpoint)
        if missing := sorted(ESSENTIAL - set(checkpoint)):
            raise KeyError(missing[0])
    checkpoint["format_version"] = FORMAT_VERSION


def add_frozen_weights(checkpoint: dict[str, Any], owned: Sequence[Any]) -> None:
    """Until format 3, an optimiser knew nothing of frozen parameters. Only each one's `FlatWeights` say which."""
    if not checkpoint.pop("lacks_frozen_weights", False):
        return
    for optimiser, weights in zip(checkpoint["optimizer_states"], owned, strict=False):
        places = [place for place, each in enumerate(weights.parameters) if each.requires_grad]
        if len(places) == len(weights.parameters):
            continue
        state = optimiser["state"]
        if "count" in state.get(0, {}):  # ours, which keeps one flat state
            kept = torch.cat([torch.arange(span.start, span.stop) for span in weights.spans])
            for key in ("exp_avg", "exp_avg_sq"):
                state[0][key] = torch.zeros(len(weights.values)).index_copy_(0, kept, state[0][key].cpu())
        else:
            optimiser["state"] = {places[number]: each for number, each in state.items()}
        for group in optimiser["param_groups"] or ():
            group["params"] = list(range(len(weights.parameters)))


def _from_format_1(checkpoint: dict[str, Any], config: dict[str, Any] | None) -> None:
    """Format 1 holds no settings. They come from its run's config, and without one from the networks' shapes."""
    description, state = checkpoint["policy_description"], checkpoint["state_dict"]
    model = (config or with_old_defaults({}))["model"] | {"network": description["network"], **description["options"]}
    checkpoint["knows_settings"], checkpoint["hyper_parameters"] = config is not None, model
    checkpoint["support"] = None
    if config is None:
        of_critics = [key for key in state if key.startswith("critics.")]
        outputs, arguments = len(state[of_critics[-1]]), {"critics": int(of_critics[-1].split(".")[1]) + 1}
        arguments = arguments if outputs == 1 else model["algorithm"]["init_args"] | arguments | {"atoms": outputs}
        name = "TD3" if outputs == 1 else "D4PG"
        model["algorithm"] = {"class_path": f"lit_tennis.learning.{name}", "init_args": arguments}
    elif None not in (ends := [model["algorithm"]["init_args"].get(key) for key in ("v_min", "v_max", "atoms")]):
        checkpoint["support"] = torch.linspace(*ends).tolist()

    run = checkpoint.get("callbacks", {}).get("Run", {})
    bounds = Spaces(0, tuple(description["action_low"]), tuple(description["action_high"]))
    for weights, prefix in ((state, "policy."), (checkpoint["policy"], ""), (run.get("best_weights"), "")):
        if weights:  # its actions could round past a bound
            narrow_radius_(weights[f"{prefix}action_centre"].numpy(), weights[f"{prefix}action_radius"].numpy(), bounds)
    for optimiser in checkpoint.get("optimizer_states", ()):
        optimiser["param_groups"] = None  # they held nothing, so the learner's own stand

    for data in _experiences(checkpoint):
        del data["updates"]
        data |= {"starts_at_random": not (config or {}).get("init"), "settings": (config or {}).get("data", {})}
        data["scoreboard"] |= {"endings": [], "has_terminated": False}
        data["pool"], frames = None, data["scoreboard"]["frames"]
        if run:
            run |= {"config": config, "evaluated_at": frames, "evaluation_owed": False, "reported_at": frames}
        for share in data["ranks"]:
            share["torch_random"] = None
            if episodes := share["episodes"]:
                noise = episodes["explorer"]["noise"]
                episodes["explorer"]["held"] = torch.zeros_like(noise)
                returns = episodes["env"].get("returns", torch.zeros(noise.shape[:2])).double()
                episodes["env"]["ending"] = torch.cat([torch.tensor([[0.0, -1]]).expand(len(noise), 2), returns], 1)


def _from_format_2(checkpoint: dict[str, Any]) -> None:
    """Move the networks under one module, and the measure of the returns into the datamodule."""
    state, agents = checkpoint["state_dict"], len(checkpoint["policy_description"]["agents"]) or None
    scale = {key.partition(".")[2]: state.pop(key) for key in list(state) if key.startswith("return_scale.")}
    state = {("agent." * key.startswith(NETWORKS)) + key: value for key, value in state.items()}
    returns: dict[str, Any] = {"level": 0.0, "reach": 0.0, "ends": []}
    if scale:
        zero, support = torch.zeros((), dtype=torch.float64), checkpoint["support"] or [-5, 5]
        state |= {f"agent.return_scale.{key}": zero.clone() for key in ("filled", "widening")}
        state["agent.return_scale.unit"] = scale["unit"].double()
        reach = 0.4 * float(scale["unit"]) * (support[-1] - support[0])  # which gives the same unit
        if scale["largest"] > 0:
            returns["reach"] = reach
    checkpoint |= {"state_dict": state, "probe": None, "lacks_frozen_weights": True}
    checkpoint["hyper_parameters"] |= OLD_LEARNING
    checkpoint.setdefault("knows_settings", True)
    checkpoint["spaces"] = checkpoint["policy_description"]

    if run := checkpoint.get("callbacks", {}).get("Run"):
        run["config"] = run["config"] and upgraded_record(run["config"], agents)
        run["measure"] = SCORE
    for data in _experiences(checkpoint):
        data |= {"returns": returns, "gave_up_hindsight": False}
        data["scoreboard"]["offline_updates"] = 0
        keep_court_size(data["settings"].get("task"), agents)
        respell_wrappers(data["settings"].get("task"))
        data["settings"].setdefault("self_play", None)
        data["settings"] |= {"history": 1, "views": None, "recency": 0.0, "hindsight": False}
        drop_switches(data["settings"])
        if (task := data["settings"].get("task")) and task["class_path"] == "lit_tennis.envs.Gymnasium":
            task["init_args"] |= {"action_repeat": 1, "pixels": False}
        del data["layout"][3]  # n_step
        for share in data["ranks"]:
            as_finished_rows(share, checkpoint["spaces"])


def _from_format_3(checkpoint: dict[str, Any]) -> None:
    """Rename the networks, and add the state that format 4 has. Hindsight that was on is decided on resuming.

    The actor's weights were a moving average, which was also the policy. Training goes on from that average.
    """
    checkpoint.pop("actor_lead", None)
    checkpoint["hyper_parameters"].pop("averaging", None)
    rename_agents(checkpoint["spaces"])
    keep_inputs(checkpoint["spaces"], checkpoint["policy_description"]["options"])
    keep_decay(checkpoint["hyper_parameters"])
    checkpoint["actor_waits"], state = 0, checkpoint["state_dict"].items()
    renamed = {
        key: re.sub(r"^agent\.", "networks.", key).replace("networks.foresight.", "networks.dynamics.")
        for key, _ in state
    }
    checkpoint["state_dict"] = {renamed[key]: value for key, value in state}
    if run := checkpoint.get("callbacks", {}).get("Run"):
        run["config"] = run["config"] and upgraded_record(run["config"])
    for data in _experiences(checkpoint):
        data["hindsight"] = {"is_on": False, "best_checked": 0.0} if data.pop("gave_up_hindsight") else None
        data["settings"] = in_turn(data["settings"]) | {"eval_task": None}
        if (task := data["settings"].get("task")) and task["class_path"] == "lit_tennis.envs.Gymnasium":
            task["init_args"]["info_keys"] = None
        returns, gamma = data["returns"], data["settings"].get("gamma", 0.99)
        is_endless = not data["scoreboard"]["has_terminated"] and gamma < 1
        centre, reach = returns["level"] / (1 - gamma) if is_endless else 0.0, returns["reach"]
        data["returns"] = returns["ends"] or [centre - reach, centre + reach] * bool(reach)
        data["scoreboard"] |= {"common_length": -1, "lowest": -math.inf, "at_lowest": 0}  # so no novelty bonus begins
    snapshots = (each for data in _experiences(checkpoint) for each in (data["pool"] or {}).get("snapshots", ()))
    for weights in (checkpoint["state_dict"], checkpoint["policy"], (run or {}).get("best_weights") or {}, *snapshots):
        weights |= upgraded_weights(weights)


def _experiences(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the datamodules' states, which Lightning keeps under the names of their classes."""
    return [value for value in checkpoint.values() if isinstance(value, dict) and "scoreboard" in value]


def as_finished_rows(share: dict[str, Any], description: dict[str, Any]) -> None:
    """Convert one rank's n-step rows, in place. A row that was still open is a valid transition of fewer steps."""
    replay, workers = share["replay"], share.pop("transitions")
    stored = {name: column.roll(-replay["cursor"], 0) for name, column in replay["rows"].items()}  # oldest first
    parts = [*filter(None, [stored]), *(dict(zip(COLUMNS, worker["rows"], strict=True)) for worker in workers)]
    rows = {name: torch.cat([part[name] for part in parts]) for name in COLUMNS}
    count, closed = len(rows["reward"]), len(stored.get("reward", ()))
    if priorities := replay["priorities"]:
        mass = pad(priorities["mass"].roll(-replay["cursor"]), [0, count - closed], value=float(priorities["largest"]))
        priorities = {"finished": mass, "steps": mass[:0], "largest": priorities["largest"]}
    share["replay"] = {
        "steps": {"back": torch.zeros(0)},
        "oldest": 0,
        "finished": {"rows": _by_agent(rows, description) if count else {}, "dropped": 0, "least_room": closed},
        "priorities": priorities,
    }
    share["chains"] = None


def _by_agent(rows: dict[str, Tensor], spaces: dict[str, Any]) -> dict[str, Tensor]:
    """A joint row's observation was each agent's, the state, who was in play, and whose row it was."""
    if rows["action"].shape[1] == len(spaces["action_low"]) and not spaces["state_size"]:  # it is one agent's
        in_play = torch.ones(len(rows["reward"]), 1, dtype=torch.bool)
        own = {name: rows[name][:, None] for name in ("observation", "action", "next_observation")}
        return (
            rows
            | own
            | {"in_play": in_play, "next_in_play": in_play, "seat": torch.zeros(len(in_play), dtype=torch.long)}
        )

    def padded(parts: Any, size: int) -> Tensor:
        return torch.stack([pad(part, [0, size - part.shape[1]]) for part in parts], 1)

    agents, state = [agent["spaces"] for agent in spaces["agents"]], [spaces["state_size"]] * bool(spaces["state_size"])
    acted = [len(agent["action_low"]) for agent in agents] + [0] * len(state)
    rows["action"] = padded(rows["action"].split(acted, 1), len(spaces["action_low"]))
    for prefix in ("", "next_"):
        sizes = [*(agent["observation_size"] for agent in agents), *state, len(agents), 1]
        *seen, in_play, agent = rows[f"{prefix}observation"].split(sizes, 1)
        rows[f"{prefix}observation"] = padded(seen, spaces["observation_size"])
        rows[f"{prefix}in_play"], rows["seat"] = pad(in_play, [0, len(state)]) > 0, agent[:, 0].long()
    return rows
