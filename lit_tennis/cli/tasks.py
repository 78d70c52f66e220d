"""What `--task` and `--data.task.options` mean to the commands that play a policy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require
from lit_tennis.envs import Duel, Gymnasium, Task
from lit_tennis.envs.naming import as_task
from lit_tennis.policy.outside import AnyPlayer
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs import policies
from lit_tennis.runs.config.merging import Config, merge
from lit_tennis.runs.config.presets import presets


def task_to_play(
    players: Sequence[AnyPlayer], name: Any, opponent: AnyPlayer | None = None, options: Sequence[Config] = ()
) -> Task:
    """Return the task that is named, or else that of the first policy that has one, or an opponent's duel."""
    ours = [each for each in (*players, opponent) if isinstance(each, SavedPolicy)]
    require(name or ours, "this policy is not from lit-tennis, so name its task with --task")
    if not name:
        theirs = opponent.description["task"]["class_path"] if isinstance(opponent, SavedPolicy) else None
        task = Duel() if theirs == class_path(Duel) else policies.own_task(ours[0])
    elif not isinstance(name, str):
        task = as_task(name)
    elif name in presets() or Path(name).suffix in (".yaml", ".yml") or Path(name).expanduser().is_file():
        task = build_from(["--config", name, "--trainer.accelerator=cpu", "--trainer.devices=1"]).datamodule.task
    else:
        task = policies.named_task(ours[0], name) if ours else as_task(name)
    if not options:
        return task
    if not isinstance(task, Gymnasium):
        raise UserError("--data.task.options needs a Gymnasium or PettingZoo task")
    return replace(task, options=merge({"data.task.options": task.options}, *options)["data"]["task"]["options"])
