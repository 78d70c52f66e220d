"""What `--task` and `--data.task.options` mean to the commands that play a policy."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import require
from lit_tennis.envs import Duel, Gymnasium, Task
from lit_tennis.envs.naming import as_task
from lit_tennis.policy.outside import AnyPlayer
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs import policies
from lit_tennis.runs.config.merging import Config, as_list, merge
from lit_tennis.runs.config.presets import presets


def task_to_play(
    player: AnyPlayer,
    name: Any,
    opponent: AnyPlayer | None = None,
    options: Sequence[Config] = (),
    compared: Sequence[AnyPlayer] = (),
) -> Task:
    """Return the task that is named, or else an opponent's duel, or that of the first of the policies compared."""
    ours = [each for each in (*compared, player, opponent) if isinstance(each, SavedPolicy)]
    require(
        name or ours, "this policy is not from lit-tennis, so name its task with --task, or from Python with `task`"
    )
    states_its_repeat = isinstance(name, Task)
    if not name:
        theirs = opponent.description["task"]["class_path"] if isinstance(opponent, SavedPolicy) else None
        task = Duel() if theirs == class_path(Duel) else policies.own_task(ours[0])
    elif not isinstance(name, str):
        task = as_task(name)
    elif name in presets() or Path(name).suffix in (".yaml", ".yml") or Path(name).expanduser().is_file():
        task = build_from(["--config", name, "--trainer.accelerator=cpu", "--trainer.devices=1"]).datamodule.task
        states_its_repeat = True
    else:
        task = policies.named_task(ours[0], name) if ours else as_task(name)
    if not isinstance(task, Gymnasium):
        require(not options, "--data.task.options needs a Gymnasium or PettingZoo task")
        return task
    task = copy.copy(task)
    if isinstance(player, SavedPolicy) and not states_its_repeat:  # on any task, since it is how the policy acts
        task.action_repeat = player.description["task"]["init_args"].get("action_repeat", 1)
    if options:
        own = merge({"data.task.options": task.options, "data.task.info_keys": task.info_keys}, *options)["data"][
            "task"
        ]
        task.options, task.info_keys = own["options"], as_list(own["info_keys"]) or None
    return task
